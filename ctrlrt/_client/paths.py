"""URL paths. A name can never reach another object, or another part of the URL."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote

from ctrlrt._client.discovery import APIResource
from ctrlrt.errors import Invalid

_PLAIN = re.compile(r"[A-Za-z0-9_.:-]*").fullmatch
_USUAL_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*").fullmatch


def can_be_name(text: str) -> bool:
    """The one rule that the server holds the names of all kinds to."""
    return text not in ("", ".", "..") and "/" not in text and "%" not in text


def namespace_for(resource: APIResource, namespace: str | None) -> str:
    """The namespace of one object: required for a namespaced kind, and ignored for any other."""
    if not resource.namespaced:
        return ""
    if not namespace:
        raise ValueError(f"{resource.gvk.kind} is namespaced, and no namespace was given")
    return namespace


def path_to(
    resource: APIResource,
    namespace: str,
    name: str | None = None,
    subresource: str = "",
    query: Mapping[str, str] | None = None,
) -> str:
    """The path of an object or, without a name, of its collection. Empty query values are left out."""
    group, version, _ = resource.gvk
    path = f"/apis/{group}/{version}" if group else f"/api/{version}"
    if namespace and resource.namespaced:
        path += f"/namespaces/{_segment(namespace)}"
    path += f"/{resource.plural}"
    if name is not None:
        path += f"/{_segment(name)}"
    if subresource:
        path += f"/{_segment(subresource)}"
    return path + _query_string(*query.items()) if query else path


@lru_cache(maxsize=64)
def _query_string(*query: tuple[str, str]) -> str:
    pairs = [f"{key}={_escaped(value)}" for key, value in query if value]
    return f"?{'&'.join(pairs)}" if pairs else ""


def _segment(text: str) -> str:
    if _USUAL_NAME(text):
        return text
    if not can_be_name(text):
        raise Invalid(f"{text[:80]!r} cannot be a name: it is empty, '.' or '..', or holds '/' or '%'", code=422)
    return _escaped(text)


def _escaped(text: str) -> str:
    return text if _PLAIN(text) else quote(text, safe="")
