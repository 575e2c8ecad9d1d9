"""Runs cluster users' Lua scripts where they can do no harm."""

from ctrlrt_karmada.interpreter.lua.sandbox import Sandbox

__all__ = ["Sandbox"]
