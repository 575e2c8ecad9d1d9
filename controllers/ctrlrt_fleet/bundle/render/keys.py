"""`status.resourceKey`: the objects that a Bundle would make, over all its declared targets."""

import contextlib
import hashlib

import anyio
import structlog

import ctrlrt
from ctrlrt_fleet.api import Bundle, HelmOptions, Options, ResourceKey
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import encode, go_form
from ctrlrt_fleet.bundle.options import merge
from ctrlrt_fleet.bundle.render.chart import as_chart, find_chart, render_chart
from ctrlrt_fleet.bundle.render.documents import Identity, KindMissing, identities
from ctrlrt_fleet.bundle.render.files import Files, unpack
from ctrlrt_fleet.bundle.render.kustomize import build, find_kustomization
from ctrlrt_fleet.bundle.render.programs import Programs
from ctrlrt_fleet.bundle.render.raw import manifests

# The status has to fit into the Bundle's object.
MAX_KEYS = 5000
MAX_KEYS_TEXT = 1_000_000
MAX_SECONDS = 300

log = structlog.get_logger()


async def resource_keys(
    bundle: Bundle, programs: Programs, discovery: ctrlrt.Discovery, clock: ctrlrt.Clock
) -> list[ResourceKey]:
    """A target that fails to render is logged and skipped."""
    renderer = Renderer(bundle, programs)
    keys: set[Identity] = set()
    seen: set[bytes] = set()
    with clock.move_on_after(MAX_SECONDS) as deadline:
        for index, target in enumerate(bundle.spec.targets):
            await anyio.lowlevel.checkpoint()
            try:
                options = merge(bundle.spec, target)
                if (digest := hashlib.sha256(encode(go_form(options))).digest()) not in seen:
                    seen.add(digest)
                    found = _fit_for_status(await renderer.objects(options))
                    keys = _fit_for_status(keys | {await _placed(key, options, discovery) for key in found})
            except RenderError as error:
                log.warning("A target is left out of resourceKey", target=target.name or index, error=str(error))
    if deadline.cancelled_caught:
        log.warning("The remaining targets are left out of resourceKey", error=f"rendering took over {MAX_SECONDS} s")
    return [ResourceKey(**key._asdict()) for key in sorted(keys)]


class Renderer:
    """Renders one Bundle for any number of targets, and reads each of its files once."""

    def __init__(self, bundle: Bundle, programs: Programs) -> None:
        self._bundle, self._programs = bundle, programs
        self._files: Files | None = None
        self._plain: dict[str, tuple[bytes, set[Identity]]] = {}

    async def objects(self, options: Options) -> set[Identity]:
        if self._files is None:
            self._files = await anyio.to_thread.run_sync(unpack, self._bundle.spec.resources)
        chart = find_chart(self._files, options.helm or HelmOptions())
        kustomization = find_kustomization(self._files, options)
        found: set[Identity] = set()
        if chart is None and kustomization is None:
            chart, found = await anyio.to_thread.run_sync(self._raw, self._files, options)
        output = await render_chart(self._programs.helm, chart, self._bundle.metadata.name, options) if chart else b""
        if kustomization is not None:
            output = await build(self._programs.kustomize, self._files, kustomization, output)
        return found | await anyio.to_thread.run_sync(identities, "the rendered output", output)

    def _raw(self, files: Files, options: Options) -> tuple[Files | None, set[Identity]]:
        """A chart of the files in `templates/`, if there are any, and the objects in the others."""
        templates, found = {}, set()
        for name, content in manifests(files, options.yaml.overlays if options.yaml else ()).items():
            anyio.from_thread.check_cancelled()
            if name.startswith("templates/"):
                templates[name] = content
            else:
                found |= self._objects_in(name, content)
                _within_limit(found)
        return as_chart(self._bundle.metadata.name, templates) if templates else None, found

    def _objects_in(self, name: str, content: bytes) -> set[Identity]:
        if name not in self._plain or self._plain[name][0] != content:
            try:
                self._plain[name] = content, identities(name, content)
            except KindMissing:
                self._plain[name] = content, set()
        return self._plain[name][1]


async def _placed(key: Identity, options: Options, discovery: ctrlrt.Discovery) -> Identity:
    if options.namespace:
        return key._replace(namespace=options.namespace)
    if key.namespace:
        return key
    # A kind that this server does not know may well exist on the clusters, and most kinds are namespaced.
    with contextlib.suppress(ValueError, ctrlrt.NoKindMatch, ctrlrt.ServerError):
        if not (await discovery.resource(ctrlrt.GroupVersionKind.parse(key.api_version, key.kind))).namespaced:
            return key
    return key._replace(namespace=options.default_namespace or "default")


def _fit_for_status(keys: set[Identity]) -> set[Identity]:
    if sum(len(part) for key in _within_limit(keys) for part in key) > MAX_KEYS_TEXT:
        raise RenderError(f"the objects' kinds, namespaces and names are longer than {MAX_KEYS_TEXT} characters in all")
    return keys


def _within_limit(keys: set[Identity]) -> set[Identity]:
    if len(keys) > MAX_KEYS:
        raise RenderError(f"there are more than {MAX_KEYS} objects")
    return keys
