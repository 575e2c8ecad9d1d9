"""A blocking JSON request, so that setting up a test depends on neither an event loop nor the client under test."""

import contextlib
import json
from http.client import HTTPConnection
from typing import Any

from ctrlrt.errors import ApiError, NotFound


def request_json(connection: HTTPConnection, method: str, path: str, body: Any = None, token: str = "") -> Any:
    """Make one request and close the connection. Returns the decoded JSON or else the text. PATCH is a merge patch."""
    headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    with contextlib.closing(connection):
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        reply = connection.getresponse()
        text = reply.read().decode()
    content = json.loads(text) if reply.getheader("Content-Type", "").startswith("application/json") else text
    if reply.status >= 400:
        status = content if isinstance(content, dict) else {}
        error = NotFound if reply.status == 404 else ApiError
        raise error(status.get("message", text), code=reply.status, reason=status.get("reason", ""))
    return content
