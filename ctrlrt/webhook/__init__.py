"""Admission and conversion webhooks. Register handlers on `manager.webhooks`."""

from ctrlrt.webhook.admission import Admission, Denied, User
from ctrlrt.webhook.registry import Webhooks

__all__ = ["Admission", "Denied", "User", "Webhooks"]
