"""How the test kit learns what this process creates, so that it can clean up a cluster that outlives the tests."""

from collections.abc import Callable

from ctrlrt._http.transport import Request, Response

creation_listeners: list[Callable[[Request, Response], None]] = []
"""Each is told of every reply with status 201, from any client and thread."""
