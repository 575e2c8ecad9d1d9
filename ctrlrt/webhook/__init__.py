"""Admission and conversion webhooks. Register handlers on `manager.webhooks`."""

from ctrlrt.webhook._admission import Admission, Denied, Operation, User
from ctrlrt.webhook._registry import HookOptions, Webhooks

__all__ = ["Admission", "Denied", "HookOptions", "Operation", "User", "Webhooks"]
