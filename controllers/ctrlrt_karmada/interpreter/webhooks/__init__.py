"""Interpreter webhooks: HTTPS servers that answer for the kinds in their rules."""

from ctrlrt_karmada.interpreter.webhooks.calls import AGGREGATE_STATUS, INTERPRET_DEPENDENCY, Webhooks
from ctrlrt_karmada.interpreter.webhooks.routing import Hook, first_hook

__all__ = ["AGGREGATE_STATUS", "INTERPRET_DEPENDENCY", "Hook", "Webhooks", "first_hook"]
