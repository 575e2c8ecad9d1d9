"""Kubernetes objects in memory. Nothing here does I/O."""

from typing import Any

Json = dict[str, Any]
