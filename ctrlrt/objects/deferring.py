"""Objects that are decoded on their first use, since most callers never look at what a write returns.

Such an object is of its model's own class, and only its state is missing. All of pydantic reaches that state through
`__dict__` or through an attribute that is not there yet, so those two fill it in.
"""

import threading
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from ctrlrt.objects.decoding import validate
from ctrlrt.objects.model import Model

_values = BaseModel.__dict__["__dict__"]
# The last of them marks an object as whole. Its `__dict__` cannot, since `obj._note = 1` writes there unseen.
_OTHER_STATE = ("__pydantic_private__", "__pydantic_extra__", "__pydantic_fields_set__")
_whole = BaseModel.__dict__[_OTHER_STATE[-1]].__get__
_filling = threading.Lock()


def _filled_values(obj: Any) -> dict[str, Any]:
    values: dict[str, Any] = _values.__get__(obj)
    try:
        _whole(obj)
        return values
    except AttributeError:
        raw = _pending_of(obj)
    if raw is not None:
        decoded = validate(type(obj), raw)
        filled = decoded.__dict__ | values
        state = [(name, getattr(decoded, name)) for name in _OTHER_STATE]
        with _filling:
            if _pending_of(obj) is not None:  # Another thread may have come first, and edited it since.
                values.update(filled)
                for name, value in state:
                    object.__setattr__(obj, name, value)
                _pending.__set__(obj, None)
    return values


class _FieldSign:
    """Shows a field to `inspect.getattr_static`, and to nothing else.

    That will not look into a `__dict__` that is a property, and `isinstance` uses it to check a `Protocol`.
    """

    __slots__ = ("_home", "_name")

    def __init__(self, home: type, name: str) -> None:
        self._home: Any = home
        self._name = name

    def __get__(self, obj: object, owner: type) -> Any:
        return getattr(super(self._home, owner if obj is None else obj), self._name)


class Deferrable(Model):
    __slots__ = ("__pending",)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if names := [name for name in cls.__pydantic_fields__ if not any(name in vars(base) for base in cls.__mro__)]:
            # In the class itself they would hide the types that its annotations name, as in `date: "date"`.
            signs = type(f"_{cls.__name__}Fields", (), {"__slots__": (), "__module__": "ctrlrt"})
            for name in names:
                setattr(signs, name, _FieldSign(signs, name))
            cls.__bases__ = (signs, *cls.__bases__)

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
        raw: bytes | None = _pending.__get__(obj)
    except AttributeError:
        return None
    return raw


def _can_defer(model: type[Deferrable]) -> bool:
    """Not if its own code sees the instance being made, or if a first use could go unnoticed."""
    hooked = model.__pydantic_decorators__.model_validators or model.__pydantic_post_init__
    own = (vars(base) for base in model.__mro__[: model.__mro__.index(Deferrable)])
    intercepts = any(names.keys() & {"__dict__", "__getattr__", "__init__", "__new__"} for names in own)
    shadowed = any(
        name in vars(base) and not isinstance(vars(base)[name], _FieldSign)
        for base in model.__mro__
        for name in model.__pydantic_fields__
    )
    return not (hooked or intercepts or shadowed)
