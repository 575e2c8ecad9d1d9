"""Each matching cluster's options and deployment ID."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

import anyio

from ctrlrt_fleet.api import BundleSpec, Options
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import Encoded, encode, go_form
from ctrlrt_fleet.bundle.ids import options_hash
from ctrlrt_fleet.bundle.options import merge, referenced_labels, visible_labels, with_labels
from ctrlrt_fleet.bundle.render.programs import MIB, Program
from ctrlrt_fleet.bundle.render.templates import Job, render_values
from ctrlrt_fleet.bundle.targets import Match

MAX_OPTIONS_SIZE = 128 * MIB


class Staged(NamedTuple):
    deployment_id: str
    options: bytes
    """JSON. Clusters with the same options share it."""


class _Template(NamedTuple):
    form: dict[str, Any]
    values: bytes


class Stager:
    """Remembers one Bundle's rendered values, so that helm runs only for a cluster whose values or data are new.

    That also keeps a template with a random function from giving a new ID at every pass.
    """

    def __init__(self, helm: Program) -> None:
        self._helm = helm
        self._rendered: dict[Job, Encoded] = {}

    async def stage(self, spec: BundleSpec, manifest_id: str, matches: Sequence[Match]) -> list[Staged]:
        prepared = await anyio.to_thread.run_sync(_prepare, spec, manifest_id, matches)
        jobs = {
            index: Job(match.cluster.key, options.values, match.cluster.data)
            for index, (match, options) in enumerate(zip(matches, prepared, strict=True))
            if isinstance(options, _Template)
        }
        await self._render(list(jobs.values()))

        def finish() -> list[Staged]:
            staged, size = [], 0
            for index, options in enumerate(prepared):
                if isinstance(options, _Template):
                    helm = options.form["helm"] | {"values": self._rendered[jobs[index]]}
                    options = _staged(manifest_id, options.form | {"helm": helm})
                    size = _within_limit(size + len(options.options))
                staged.append(options)
            return staged

        return await anyio.to_thread.run_sync(finish)

    async def _render(self, jobs: Sequence[Job]) -> None:
        rendered = {job: self._rendered[job] for job in jobs if job in self._rendered}
        self._rendered = rendered
        size = sum(map(len, rendered.values()))
        async with aclosing(render_values(self._helm, [job for job in jobs if job not in rendered])) as results:
            async for job, values in results:
                size = _within_limit(size + len(values))
                rendered[job] = values


def _prepare(spec: BundleSpec, manifest_id: str, matches: Sequence[Match]) -> list[Staged | _Template]:
    """Everything short of templates, once for all the clusters that agree in target and in the labels that it names."""
    merged: dict[int, tuple[Options, list[str]]] = {}
    shared: dict[tuple[object, ...], Staged | _Template] = {}
    prepared, size = [], 0
    for match in matches:
        anyio.from_thread.check_cancelled()
        if match.target not in merged:
            options = merge(spec, spec.targets[match.target])
            merged[match.target] = options, referenced_labels(options)
        options, referenced = merged[match.target]
        labels = visible_labels(match.cluster.labels)
        if (key := (match.target, bool(labels), *map(labels.get, referenced))) not in shared:
            form = go_form(with_labels(options, labels))
            helm = form.get("helm", {})
            values = encode(helm.get("values"))
            if "values" in helm:
                helm["values"] = Encoded(values.decode())
            size = _within_limit(size + len(encode(form)))
            templated = b"${" in values and not helm.get("disablePreProcess")
            shared[key] = _Template(form, values) if templated else _staged(manifest_id, form)
        prepared.append(shared[key])
    return prepared


def _staged(manifest_id: str, form: dict[str, Any]) -> Staged:
    options = encode(form)
    return Staged(f"{manifest_id}:{options_hash(options)}", options)


def _within_limit(size: int) -> int:
    if size > MAX_OPTIONS_SIZE:
        raise RenderError(f"the options of all clusters together are larger than {MAX_OPTIONS_SIZE // MIB} MiB")
    return size
