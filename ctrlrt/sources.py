"""What a controller can watch besides a kind."""

from ctrlrt.controller.channel import Channel
from ctrlrt.controller.feeds import Function

__all__ = ["Channel", "Function"]
