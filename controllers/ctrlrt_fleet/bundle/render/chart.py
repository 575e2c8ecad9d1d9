"""`helm template` on a Bundle's chart."""

import gzip
import hashlib
import io
import json
import posixpath
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import anyio

from ctrlrt_fleet.api import HelmOptions, Options
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import encode, go_form
from ctrlrt_fleet.bundle.render.documents import to_json
from ctrlrt_fleet.bundle.render.files import Files, below
from ctrlrt_fleet.bundle.render.programs import Program

KUBERNETES_VERSION = "1.34.0"

_MAX_RELEASE_NAME = 53
_SCHEMA_FILE = re.compile(r"(charts/.+/)?values\.schema\.json", re.DOTALL)
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Helm has these built in. It would fetch any other.
_KNOWN_DIALECT = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/(2019-09|2020-12)/)?schema#?")


def find_chart(files: Files, helm: HelmOptions) -> Files | None:
    """The chart that the options name, be it in the repository or downloaded when the Bundle was made."""
    local = posixpath.normpath(posixpath.join(helm.chart, "Chart.yaml")).lstrip("/")
    checksum = hashlib.sha256(f"{helm.chart}:{helm.repo}:{helm.version}".encode()).hexdigest()
    downloaded = re.compile(rf"\.chart/{checksum}/([^/]+/)?Chart\.yaml")
    found = [name for name in files if name == local or (helm.chart and downloaded.fullmatch(name))]
    return below(files, posixpath.dirname(found[-1])) if found else None


def as_chart(name: str, files: Files) -> Files:
    """Make a chart of files that lack a Chart.yaml."""
    return files | {"Chart.yaml": to_json({"apiVersion": "v2", "name": name, "version": "0.0.0"})}


async def render_chart(program: Program, chart: Files, bundle_name: str, options: Options) -> bytes:
    helm = options.helm or HelmOptions()
    release = helm.release_name or release_name(bundle_name)
    namespace = options.namespace or options.default_namespace or "default"
    if "\0" in release + namespace or len(release + namespace) > 1000:
        raise RenderError("the release's name or namespace is not a name")
    flags = ["--no-hooks", "--values=values.json", f"--namespace={namespace}", f"--kube-version={KUBERNETES_VERSION}"]
    if helm.skip_schema_validation or not await anyio.to_thread.run_sync(_can_validate, chart):
        flags.append("--skip-schema-validation")
    files = {
        "chart.tgz": await anyio.to_thread.run_sync(_archive, chart),
        "values.json": encode(go_form(helm).get("values", {})),
    }
    return await program.run(["template", *flags, "--", release, "./chart.tgz"], files)


def release_name(bundle_name: str) -> str:
    """The release that Fleet's agent makes for a Bundle. A hash keeps apart names that would be cleaned alike."""
    name = bundle_name.replace("/", "-")
    if re.search(r"[^a-z0-9-]", name):
        name = f"{name}-{_md5(name)[:8]}"
    name = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if len(name) > _MAX_RELEASE_NAME:
        return f"{name[: _MAX_RELEASE_NAME - 6].removesuffix('-')}-{_md5(name)[:5]}"
    return name or _md5(bundle_name)[:24]


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _archive(chart: Files) -> bytes:
    """Pack the chart as Fleet's agent does, so .helmignore has no effect and its file names stay off our disk."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in chart.items():
            entry = tarfile.TarInfo(f"chart/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), compresslevel=1)


def _can_validate(chart: Files) -> bool:
    """Whether helm can check the values without fetching a schema. One that plainly asks for that is refused."""
    # Packed subcharts hide their schemas, and helm reads a backslash as a separator.
    certain = not any(name.endswith(".tgz") or "\\" in name for name in chart)
    for name, content in chart.items():
        if not _SCHEMA_FILE.fullmatch(name):
            continue
        try:
            keywords = list(_keywords(json.loads(content), 0))
        except (ValueError, RecursionError):
            raise RenderError(f"{name} is not valid JSON, or is nested too deep") from None
        for key, value, depth in keywords:
            if key in _REFERENCES and not value.startswith("#"):
                raise RenderError(f"{name} refers to a schema elsewhere, which the controller does not fetch")
            # An inner ID changes the document that a fragment refers to.
            moves_base = key in ("$id", "id") and depth > 0 and not value.startswith("#")
            if moves_base or (key == "$schema" and not _KNOWN_DIALECT.fullmatch(value)):
                certain = False
    return certain


def _keywords(node: Any, depth: int) -> Iterator[tuple[str, str, int]]:
    """Each key that holds a string, with the string and its depth."""
    if isinstance(node, list):
        for item in node:
            yield from _keywords(item, depth + 1)
    elif isinstance(node, dict):
        for key, value in node.items():
            if isinstance(value, str):
                yield key, value, depth
            else:
                yield from _keywords(value, depth + 1)
