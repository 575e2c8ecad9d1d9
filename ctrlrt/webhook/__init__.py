"""Admission and conversion webhooks. Register handlers on `manager.webhooks`."""

from ctrlrt.webhook.admission import Admission, Denied, Operation, User
from ctrlrt.webhook.registry import HookOptions, Webhooks

__all__ = ["Admission", "Denied", "HookOptions", "Operation", "User", "Webhooks"]
