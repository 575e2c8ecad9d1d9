"""A queue of keys with exclusion, priorities, delays and rate limiting. It knows nothing of Kubernetes."""

from ctrlrt.workqueue._limiters import Capped, ExponentialBackoff, FastSlow, MaxOf, RateLimiter, TokenBucket
from ctrlrt.workqueue._pausable import Pausable
from ctrlrt.workqueue._queue import LOW_PRIORITY, ShutDown, WorkQueue

__all__ = [
    "LOW_PRIORITY",
    "Capped",
    "ExponentialBackoff",
    "FastSlow",
    "MaxOf",
    "Pausable",
    "RateLimiter",
    "ShutDown",
    "TokenBucket",
    "WorkQueue",
]
