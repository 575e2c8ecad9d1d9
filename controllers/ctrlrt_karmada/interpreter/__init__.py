"""Karmada's resource interpreter: what an object of any kind depends on, and how its members' reports add up."""

from typing import TYPE_CHECKING

from ctrlrt_karmada.interpreter.errors import InterpreterBusy, InterpreterError
from ctrlrt_karmada.interpreter.references import Dependencies, Dependency

if TYPE_CHECKING:
    from ctrlrt import Manager
    from ctrlrt_karmada.interpreter.choice import Interpreter

__all__ = ["Dependencies", "Dependency", "InterpreterBusy", "InterpreterError", "interpreter_of"]


def interpreter_of(manager: "Manager") -> "Interpreter":
    """The manager's one interpreter. Call this in `setup`: it declares the kinds and permissions that it needs."""
    # Imported here, since each Lua worker loads this package too and needs no HTTP client.
    from ctrlrt_karmada.interpreter.choice import Interpreter

    return manager.shared(Interpreter)
