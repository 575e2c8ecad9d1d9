"""Objects that are decoded on their first use, since most callers never look at what a write returns.

Such an object is of its model's own class, and only its state is missing. All of pydantic reaches that state through
`__dict__` or through an attribute that is not there yet, so those two fill it in.
"""

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from ctrlrt.objects.decoding import validate
from ctrlrt.objects.model import Model

_values = BaseModel.__dict__["__dict__"]
_OTHER_STATE = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def _filled_values(obj: Any) -> dict[str, Any]:
    values: dict[str, Any] = _values.__get__(obj)
    if not values and (raw := _pending_of(obj)) is not None:
        decoded = validate(type(obj), raw)
        for name in _OTHER_STATE:
            object.__setattr__(obj, name, getattr(decoded, name))
        values.update(decoded.__dict__)
    return values


class Deferrable(Model):
    __slots__ = ("__pending",)

    if not TYPE_CHECKING:  # Seeing them, a type checker would accept any attribute.
        __dict__ = property(_filled_values, _values.__set__)

        def __getattr__(self, name):
            if name in (values := _filled_values(self)):
                return values[name]
            return object.__getattribute__(self, name) if name in _OTHER_STATE else super().__getattr__(name)


D = TypeVar("D", bound=Deferrable)

_pending = Deferrable.__dict__["_Deferrable__pending"]


def deferred(model: type[D], raw: bytes) -> D:
    """Like `validate`, for bytes that are known to fit the model."""
    if (possible := model.__dict__.get("__deferrable__")) is None:
        type.__setattr__(model, "__deferrable__", possible := _can_defer(model))
    if not possible:
        return validate(model, raw)
    obj = object.__new__(model)
    _pending.__set__(obj, raw)
    return obj


def _pending_of(obj: Deferrable) -> bytes | None:
    try:
        raw: bytes = _pending.__get__(obj)
    except AttributeError:
        return None
    return raw


def _can_defer(model: type[Deferrable]) -> bool:
    """Not if its own code sees the instance being made, or if a first use could go unnoticed."""
    hooked = model.__pydantic_decorators__.model_validators or model.__pydantic_post_init__
    own = (vars(base) for base in model.__mro__[: model.__mro__.index(Deferrable)])
    intercepts = any(names.keys() & {"__dict__", "__getattr__", "__init__", "__new__"} for names in own)
    shadowed = any(inspect.getattr_static(model, name, model) is not model for name in model.__pydantic_fields__)
    return not (hooked or intercepts or shadowed)
