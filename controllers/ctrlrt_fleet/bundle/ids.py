"""The IDs by which agents know that something changed. If they differ from Go's, every cluster redeploys."""

import hashlib
from collections.abc import Sequence

from ctrlrt_fleet.api import BundleResource
from ctrlrt_fleet.bundle.gojson import encode, go_form


def manifest(resources: Sequence[BundleResource]) -> bytes:
    """The bytes that a Content holds, and that its name is the hash of."""
    return encode({"resources": [go_form(resource) for resource in resources]} if resources else {}) + b"\n"


def manifest_id(resources: Sequence[BundleResource]) -> str:
    return "s-" + hashlib.sha256(manifest(resources)).hexdigest()[:61]


def options_hash(options: bytes) -> str:
    """The second half of a deployment ID, from the options' JSON."""
    return hashlib.sha256(options + b"\n").hexdigest()
