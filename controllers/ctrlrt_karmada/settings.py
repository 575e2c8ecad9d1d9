"""The flags that several of Karmada's controllers share."""

from pydantic import BaseModel, Field

from ctrlrt import Clock, Duration, Request
from ctrlrt.workqueue import ExponentialBackoff, MaxOf, Pausable, TokenBucket


class RateLimiterSettings(BaseModel):
    """How soon a failed reconcile is tried again. The names and defaults are karmada-controller-manager's."""

    rate_limiter_base_delay: Duration = Field(default=0.005, gt=0, description="The wait after a key's first failure.")
    rate_limiter_max_delay: Duration = Field(
        default=1000.0, gt=0, description="The wait doubles with each failure up to this."
    )
    rate_limiter_qps: float = Field(
        default=10, gt=0, allow_inf_nan=False, description="Retries a second, over all keys."
    )
    rate_limiter_bucket_size: int = Field(
        default=100, gt=0, description="Retries that may come at once, over all keys."
    )

    def rate_limiter(self, clock: Clock) -> Pausable[Request]:
        """A new limiter: each controller needs its own, and pauses a key while the interpreter is busy with it."""
        per_key = ExponentialBackoff(self.rate_limiter_base_delay, self.rate_limiter_max_delay)
        overall = TokenBucket(self.rate_limiter_qps, self.rate_limiter_bucket_size, clock=clock)
        return Pausable(MaxOf(per_key, overall))
