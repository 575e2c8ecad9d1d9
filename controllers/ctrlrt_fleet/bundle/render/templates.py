"""Evaluates the `${ }` templates in helm values, for many clusters in two runs of helm.

The first run writes the values as YAML, exactly as Go does. The second evaluates those texts and parses the results.
Values and cluster data reach helm only as JSON in a file, and come back in base64, which helm leaves alone.
"""

import base64
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import anyio

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import MAX_DEPTH, Encoded, encode, free_form
from ctrlrt_fleet.bundle.render.chart import as_chart
from ctrlrt_fleet.bundle.render.files import Files
from ctrlrt_fleet.bundle.render.programs import MIB, LimitExceeded, Program, ProgramFailed
from ctrlrt_fleet.bundle.render.translate import PARSE_FAILURE, translate

MAX_VALUES_SIZE = 1 * MIB

_RENDER_FAILURE = "failed to render helm values template: "
_INTERPRET_FAILURE = "failed to interpret rendered template as helm values: "
_BATCH_JOBS = 500
_BATCH_SIZE = 2 * MIB
_RESULT = re.compile(rb"^# result:(\S*)$", re.MULTILINE)
_FAILED_LINE = re.compile(r"values/templates/jobs\.yaml:(\d+)")
_LOCATION = re.compile(
    r'(parse|execution) error (at|in) \(values/\S*\): |template: values/\S* |executing "\S*" at <.*?>: '
    r"|error calling include: ",
    re.DOTALL,
)
# How helm's fromYaml reports a failure, in the same map that would hold the values.
_YAML_ERRORS = ("error converting YAML to JSON", "error unmarshaling JSON")


@dataclass(frozen=True, slots=True)
class Job:
    """Values to render for one cluster. `values` and `data` are JSON."""

    cluster: str
    values: bytes
    data: bytes


async def render_values(helm: Program, jobs: Sequence[Job]) -> AsyncGenerator[tuple[Job, Encoded], None]:
    """Each job with its values, in order. A template that prints nothing gives null."""
    templates: dict[bytes, bytes] = {}
    pending = deque(_batches(jobs))
    while pending:
        batch = pending.popleft()
        distinct = list(dict.fromkeys(job.values for job in batch))
        if not templates.keys() >= set(distinct):
            templates = dict(zip(distinct, await _as_templates(helm, distinct), strict=True))
        try:
            results = await _evaluate(helm, batch, {values: templates[values] for values in distinct})
        except LimitExceeded as error:
            if len(batch) == 1:
                raise RenderError(f"{_RENDER_FAILURE}cluster {batch[0].cluster}: {error}") from None
            # The limits are for one cluster. Trying one alone finds an endless template without many more runs.
            middle = len(batch) // 2 + 1
            pending.extendleft(filter(None, [batch[middle:], batch[1:middle], batch[:1]]))
            continue
        for pair in zip(batch, results, strict=True):
            yield pair


def _batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Runs small enough for the limits of time, memory and output to hold however many clusters there are."""
    batch: list[Job] = []
    size = 0
    for job in jobs:
        if batch and (len(batch) == _BATCH_JOBS or size + len(job.values) + len(job.data) > _BATCH_SIZE):
            yield batch
            batch, size = [], 0
        batch.append(job)
        size += len(job.values) + len(job.data)
    if batch:
        yield batch


async def _as_templates(helm: Program, values: Sequence[bytes]) -> list[bytes]:
    try:
        texts = await _run(helm, values, [f"index $input {index} | toYaml" for index in range(len(values))], {})
    except RenderError as error:
        raise RenderError(f"{PARSE_FAILURE}{error}") from None
    if not all(texts):
        raise RenderError("failed to marshal helm values section into a template: they hold a control character")
    return await anyio.to_thread.run_sync(lambda: [translate(text.decode() + "\n").encode() for text in texts])


async def _evaluate(helm: Program, jobs: Sequence[Job], templates: dict[bytes, bytes]) -> list[Encoded]:
    # A file for each text, so that a stray `end` can close nothing but its own.
    paths = {values: f"templates/_{index}.tpl" for index, values in enumerate(templates)}
    pipelines = [
        f'include "values/{paths[job.values]}" (index $input {index}) | fromYaml | toJson'
        for index, job in enumerate(jobs)
    ]
    partials = {paths[values]: template for values, template in templates.items()}
    try:
        results = await _run(helm, [job.data for job in jobs], pipelines, partials)
    except ProgramFailed as error:
        raise RenderError(_explain(str(error), jobs)) from None
    except LimitExceeded:
        raise
    except RenderError as error:
        raise RenderError(f"{_RENDER_FAILURE}{error}") from None
    return await anyio.to_thread.run_sync(lambda: list(map(_interpret, jobs, results)))


async def _run(helm: Program, inputs: Sequence[bytes], pipelines: Sequence[str], partials: Files) -> list[bytes]:
    """Evaluate each pipeline on a line of its own, so that the line of an error tells whose it is."""
    lines = ['{{ $input := .Files.Get "input.json" | mustFromJson }}']
    lines += [f"# result:{{{{ {pipeline} | b64enc }}}}" for pipeline in pipelines]
    files = {"input.json": b"[%s]" % b",".join(inputs), "templates/jobs.yaml": "\n".join(lines).encode(), **partials}
    output = await helm.run(["template", "--namespace=default", "values", "."], as_chart("values", files))
    results = [base64.b64decode(result) for result in _RESULT.findall(output)]
    if len(results) != len(pipelines):
        raise RenderError(f"{helm.command} did not answer as helm 3 does")
    return results


def _explain(message: str, jobs: Sequence[Job]) -> str:
    """Helm's message without the places in our chart, which mean nothing to the Bundle's author."""
    cause = _LOCATION.sub("", message)
    if message.startswith("parse error"):
        return PARSE_FAILURE + cause
    line = _FAILED_LINE.search(message)
    cluster = dict(enumerate((job.cluster for job in jobs), 2)).get(int(line[1])) if line else None
    return f"{_RENDER_FAILURE}cluster {cluster}: {cause}" if cluster else _RENDER_FAILURE + cause


def _interpret(job: Job, result: bytes) -> Encoded:
    failure = f"{_INTERPRET_FAILURE}cluster {job.cluster}: "
    if len(result) > MAX_VALUES_SIZE:
        raise RenderError(f"{failure}they are larger than {MAX_VALUES_SIZE // MIB} MiB")
    try:
        values = free_form(json.loads(result, parse_int=float))
    except (RecursionError, RenderError):
        raise RenderError(f"{failure}they are nested more than {MAX_DEPTH} deep") from None
    if values and isinstance(error := values.get("Error"), str) and error.startswith(_YAML_ERRORS):
        raise RenderError(failure + error[:500])
    return Encoded(encode(values).decode())
