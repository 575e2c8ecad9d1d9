"""What Kubernetes' own controllers still have to do, judged from the objects as they stood at one instant.

No clock and no queue is consulted. So the answer is right however slow those controllers are, and what goes on in one
namespace does not delay the answer for another.
"""
