"""A controller's keys as JSON, for other replicas."""

from typing import Any

import msgspec
from pydantic import BaseModel

MAX_KEY_BYTES = 4096


def encode_key(key: object, key_type: type[Any]) -> bytes:
    """Raises `ValueError` unless another replica would read an equal key from the result."""
    try:
        text = msgspec.json.encode(key, enc_hook=_from_model)
    except TypeError as error:
        raise ValueError(str(error)) from None
    if len(text) > MAX_KEY_BYTES:
        raise ValueError(f"its JSON is longer than {MAX_KEY_BYTES} bytes")
    if decode_key(text, key_type) != key:
        raise ValueError(f"its JSON reads back as another {key_type.__name__}")
    return text


def decode_key(text: bytes, key_type: type[Any]) -> Any:
    """Raises `ValueError` if the text is no key of that type."""
    try:
        key = msgspec.json.decode(text, type=key_type, dec_hook=_to_model)
        hash(key)
    except (msgspec.MsgspecError, TypeError, NameError) as error:
        raise ValueError(str(error)) from None
    return key


def _from_model(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _to_model(model: type[Any], value: object) -> object:
    return model.model_validate(value) if issubclass(model, BaseModel) else value
