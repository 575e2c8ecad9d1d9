"""Runs one script in a Lua state of its own. This bounds its memory; only the worker process can bound its time."""

import json
import random
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from importlib.resources import files
from typing import Any, NoReturn

from lupa.lua51 import LuaMemoryError, LuaRuntime

from ctrlrt_karmada.interpreter.errors import InterpreterError
from ctrlrt_karmada.interpreter.fields import without_empty_tables
from ctrlrt_karmada.interpreter.lua import kube
from ctrlrt_karmada.interpreter.lua.rewriting import rewritten

MEMORY_LIMIT = 64 * 2**20
_OUT_OF_MEMORY = f"the script needs more than {MEMORY_LIMIT >> 20} MiB of memory"
_MESSAGE_LIMIT = 1000


def run(script: str, function: str, arguments: Sequence[Any]) -> Any:
    """Load `script` and return what its `function` makes of `arguments`. All values are JSON data."""
    lua = _new_state()

    def host(name: bytes, encoded_arguments: bytes) -> Any:
        try:
            reply = {"value": kube.call(name.decode(), [*map(without_empty_tables, _decode(encoded_arguments))])}
        except InterpreterError as error:
            reply = {"error": str(error)}
        return lua.table_from(_for_lua(reply), recursive=True)

    try:
        table = lua.table_from({i: _for_lua(value) for i, value in enumerate(arguments, 1)}, recursive=True)
        order, seed = lua.execute(compiled("order")), random.getrandbits(31)
        succeeded, outcome = lua.execute(
            compiled("prelude"), order, host, rewritten(script), function.encode(), table, len(arguments), seed
        )
    except LuaMemoryError:
        raise InterpreterError(_OUT_OF_MEMORY) from None
    except RecursionError:
        raise InterpreterError("the object is nested too deeply") from None
    finally:
        lua = None  # `host` and the state refer to each other, and the state's memory must be freed now.
    if succeeded:
        return without_empty_tables(_decode(outcome))
    message = outcome[:_MESSAGE_LIMIT].decode(errors="replace")
    raise InterpreterError(_OUT_OF_MEMORY if message == "not enough memory" else message)


@cache
def compiled(name: str) -> bytes:
    """One of the sandbox's Lua files, as bytecode."""
    source = files(__package__).joinpath(f"{name}.lua").read_bytes()
    compile_: Callable[[bytes], bytes] = _new_state().eval(
        "function(source) return string.dump(assert(loadstring(source, '=sandbox'))) end"
    )
    return compile_(source)


def _new_state() -> Any:
    return LuaRuntime(
        encoding=None,
        max_memory=MEMORY_LIMIT,
        register_eval=False,
        register_builtins=False,
        attribute_filter=_no_attributes,
    )


def _no_attributes(*_: object) -> NoReturn:
    raise AttributeError("Python objects are opaque to scripts")


def _for_lua(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, dict):
        return {key.encode(): _for_lua(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_lua(item) for item in value if item is not None]
    return float(value) if type(value) is int else value


def _decode(text: bytes) -> Any:
    return json.loads(text.decode(errors="replace"), parse_float=_number)


def _number(text: str) -> int | float:
    number = float(text)
    return int(Decimal(text)) if number.is_integer() and abs(number) < 2**63 else number
