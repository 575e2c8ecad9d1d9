"""Writes kubeconfigs for the servers that tests start."""

import base64
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path


def embedded(pem: bytes) -> str:
    """Encode PEM for the `*-data` fields of a kubeconfig."""
    return base64.b64encode(pem).decode()


def write_kubeconfig(folder: Path, server: str, ca: bytes, user: Mapping[str, str]) -> Path:
    """Write a self-contained kubeconfig to a new file that only this user can read."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "ctrlrt",
        "clusters": [{"name": "ctrlrt", "cluster": {"server": server, "certificate-authority-data": embedded(ca)}}],
        "users": [{"name": "ctrlrt", "user": dict(user)}],
        "contexts": [{"name": "ctrlrt", "context": {"cluster": "ctrlrt", "user": "ctrlrt"}}],
    }
    descriptor, path = tempfile.mkstemp(prefix="kubeconfig-", dir=folder)
    with os.fdopen(descriptor, "w") as file:
        json.dump(config, file, indent=2)
    return Path(path)
