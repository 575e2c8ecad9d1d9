"""A Secret's `stringData`, which the server takes in but never returns."""

import base64
from typing import Any

Json = dict[str, Any]


def fold_string_data(body: Json) -> None:
    """Move a Secret's `stringData` into its `data`, as the server would. Any other body is left as it is.

    The result can be compared with the stored Secret, and a later apply can remove its keys. An apply cannot remove
    a key that came in through `stringData`.
    """
    if body.get("kind") != "Secret" or body.get("apiVersion") != "v1":
        return
    texts = body.get("stringData") or {}
    if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
        return  # The server refuses it, as it does with any other write.
    body.pop("stringData", None)
    if texts:
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        body["data"] = {**(body.get("data") or {}), **encoded}
