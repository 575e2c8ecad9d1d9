"""What a controller can watch besides a kind."""

from ctrlrt._controller.channel import Channel
from ctrlrt._controller.subscriptions import Function

__all__ = ["Channel", "Function"]
