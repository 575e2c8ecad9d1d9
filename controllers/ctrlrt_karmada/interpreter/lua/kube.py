"""The functions of `require("kube")`. Arguments and results are JSON data."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ctrlrt import Quantity
from ctrlrt_karmada.interpreter.errors import InterpreterError
from ctrlrt_karmada.interpreter.fields import Field, Json, without_empty
from ctrlrt_karmada.interpreter.pods import pod_dependencies

_ZERO = Quantity("0")
_MILLI, _ONE, _BYTE = Quantity("1m"), Quantity("1"), Quantity("1Ki") * 2**-10


def call(name: str, arguments: Sequence[Any]) -> Any:
    function, signature = _FUNCTIONS[name]
    fields = [Field(value, f"argument {number}") for number, value in enumerate(arguments, 1)]
    try:
        signature.bind(*fields)
    except TypeError:
        raise InterpreterError(f"takes ({', '.join(signature.parameters)}), not {len(fields)} arguments") from None
    return function(*fields)


def _resource_add(*quantities: Field) -> str:
    return str(sum(map(_quantity_argument, quantities), _ZERO))


def _get_resource_quantity(quantity: Field) -> float:
    number = float(_quantity_argument(quantity))
    if number < 0 or math.isinf(number):
        raise quantity.error("is negative" if number < 0 else "is too large")
    return number


def _get_pod_dependencies(template: Field, namespace: Field) -> list[Json]:
    name = str(namespace.value) if type(namespace.value) in (int, float) else namespace.text()
    found = pod_dependencies(_pod_spec(template), "default" if namespace.value is None else name)
    return [each.to_dict() for each in found]


def _accurate_pod_requirements(template: Field) -> Json | None:
    spec = _pod_spec(template)
    node_claim = {
        "nodeSelector": {key: value.text() for key, value in spec.get("nodeSelector").members().items()},
        "tolerations": [_toleration(each) for each in spec.find("tolerations[]")],
        "hardNodeAffinity": spec.get("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution").value,
    }
    total = sum(map(_requests, spec.find("containers[]")), Counter[str]())
    for container in spec.find("initContainers[]"):
        total |= _requests(container)
    total += _amounts(spec.get("overhead").members())
    requests = {name: str(_unit(name) * amount) for name, amount in total.items()}
    return without_empty({"nodeClaim": without_empty(node_claim), "resourceRequest": requests}) or None


def _pod_spec(template: Field) -> Field:
    # An empty table arrives as an empty list.
    return Field({} if template.value == [] else template.required().value, "template").get("spec")


def _toleration(toleration: Field) -> Json:
    texts = without_empty({name: toleration.get(name).text() for name in ("key", "operator", "value", "effect")})
    seconds = toleration.get("tolerationSeconds")
    return texts if seconds.value is None else texts | {"tolerationSeconds": seconds.number()}


def _requests(container: Field) -> Counter[str]:
    return _amounts(container.get("resources.limits").members() | container.get("resources.requests").members())


def _amounts(quantities: dict[str, Field]) -> Counter[str]:
    """Each rounded up to whole units. Like Kubernetes' scheduler, this passes over names that are no resource's."""
    return Counter(
        {
            name: int(_quantity(field) * (1000 if name == "cpu" else 1))
            for name, field in quantities.items()
            if name in ("cpu", "memory", "pods", "ephemeral-storage")
            or name.startswith(("hugepages-", "attachable-volumes-"))
            or ("/" in name and not name.startswith("requests."))
        }
    )


def _unit(resource: str) -> Quantity:
    """Its multiples print in the resource's notation."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return _BYTE
    return _MILLI if resource == "cpu" else _ONE


def _quantity_argument(argument: Field) -> Quantity:
    return _ZERO if argument.value is None else _quantity(Field(argument.text(), argument.path))


def _quantity(field: Field) -> Quantity:
    try:
        return Quantity(field.value)
    except ValueError as error:
        raise field.error(f"is invalid: {error}") from None


_BY_NAME: dict[str, Callable[..., Any]] = {
    "resourceAdd": _resource_add,
    "getResourceQuantity": _get_resource_quantity,
    "getPodDependencies": _get_pod_dependencies,
    "accuratePodRequirements": _accurate_pod_requirements,
}
_FUNCTIONS = {name: (function, inspect.signature(function)) for name, function in _BY_NAME.items()}
