"""`manager.webhooks`, and the registry of handlers behind it."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, TypeVar, Unpack

from ctrlrt._controller.wiring import check_async
from ctrlrt._objects.kind_view import KindView, view_of
from ctrlrt._objects.meta import LabelSelector
from ctrlrt._objects.resource import R, Resource, names_of
from ctrlrt.errors import WiringError
from ctrlrt.webhook._admission import Admission, Handler, Operation
from ctrlrt.webhook._conversion import Conversions

Hub = TypeVar("Hub", bound=Resource)

CONVERSION_PATH = "/convert"


class HookOptions(TypedDict, total=False):
    """The keywords of `defaulting` and `validating`: where a webhook is served, and when the API server calls it."""

    operations: Iterable[Operation]
    path: str
    failure_policy: Literal["Fail", "Ignore"]
    timeout: int
    namespace_selector: LabelSelector
    object_selector: LabelSelector


@dataclass(frozen=True)
class Hook:
    view: KindView
    plural: str
    handler: Handler
    defaulting: bool
    path: str
    operations: Iterable[Operation] = ("CREATE", "UPDATE")
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    timeout: int = 10
    namespace_selector: LabelSelector | None = None
    object_selector: LabelSelector | None = None


class Registry:
    """The admission hooks, by path, and the converters that were registered through `Webhooks`."""

    def __init__(self, check_open: Callable[[str], None]) -> None:
        self.check_open = check_open
        self.hooks: dict[str, Hook] = {}
        self.conversions = Conversions()

    @property
    def wanted(self) -> bool:
        return bool(self.hooks or self.conversions.kinds)

    def add_hook(self, kind: type[Resource], handler: Handler, defaulting: bool, options: HookOptions) -> None:
        self.check_open("a webhook")
        check_async(handler, "a webhook handler")
        if not isinstance(kind, type):
            raise WiringError("a webhook needs a model of its kind; one that declares no fields will do")
        view = view_of(kind)
        group, version, name = view.gvk
        path = f"/{'mutate' if defaulting else 'validate'}-{group.replace('.', '-')}-{version}-{name.lower()}"
        operations = tuple(options.get("operations", Hook.operations))
        settled: HookOptions = {"path": path, **options, "operations": operations}
        hook = Hook(view, names_of(kind).plural, handler, defaulting, **settled)
        allowed = ["CREATE", "UPDATE"] if defaulting else ["CREATE", "UPDATE", "DELETE"]
        if not operations or not set(operations) <= set(allowed):
            raise WiringError(f"operations is a list from {allowed}")
        if hook.failure_policy not in ("Fail", "Ignore") or hook.timeout not in range(1, 31):
            raise WiringError("failure_policy is 'Fail' or 'Ignore', and timeout is 1 to 30 whole seconds")
        if not all(isinstance(each, LabelSelector | None) for each in (hook.namespace_selector, hook.object_selector)):
            raise WiringError("a webhook's selectors are of the type ctrlrt.api.meta.v1.LabelSelector")
        if not re.fullmatch(r"/[a-z0-9]([-a-z0-9]*[a-z0-9])?", hook.path):
            raise WiringError(f"a webhook's path is a slash, then lower-case letters, digits and dashes: {hook.path!r}")
        if hook.path in (*self.hooks, CONVERSION_PATH):
            raise WiringError(f"two webhooks have the path {hook.path}: give one another, with path=")
        self.hooks[hook.path] = hook


class Webhooks:
    """Handlers run on every replica, whoever holds a Lease. The server starts only if there is one.

    The options go into the configurations that `ctrlrt manifests` prints. By default a handler hears of creations
    and updates, has 10 s, and a request fails if it cannot be reached.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def defaulting(
        self, kind: type[R], handler: Callable[[Admission[R]], Awaitable[None]], **options: Unpack[HookOptions]
    ) -> None:
        """Have `handler` edit `admission.object` before it is stored."""
        self._registry.add_hook(kind, handler, True, options)

    def validating(
        self, kind: type[R], handler: Callable[[Admission[R]], Awaitable[None]], **options: Unpack[HookOptions]
    ) -> None:
        """Have `handler` judge each request, and raise `Denied` to refuse it."""
        self._registry.add_hook(kind, handler, False, options)

    def conversion(
        self,
        spoke: type[R],
        hub: type[Hub],
        *,
        to_hub: Callable[[R], Hub | Awaitable[Hub]],
        from_hub: Callable[[Hub], R | Awaitable[R]],
    ) -> None:
        """Convert between two versions of a kind. Metadata is carried over.

        What the other version has no place for travels in an annotation, and is put back on the way home.
        Raises `WiringError` if the manager has started.
        """
        self._registry.check_open("a webhook")
        self._registry.conversions.add(spoke, hub, to_hub, from_hub)
