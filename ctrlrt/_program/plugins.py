"""Finding `setup` functions, and calling them."""

import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from pydantic import BaseModel

from ctrlrt.errors import ConfigError, Error, WiringError

ENTRY_POINT_GROUP = "ctrlrt.controllers"

Setup = Callable[..., object]


@dataclass(frozen=True)
class Plugin:
    name: str
    setup: Setup
    settings: type[BaseModel] | None

    @classmethod
    def of(cls, setup: Setup, name: str = "") -> Self:
        name = name or f"{getattr(setup, '__module__', '')}:{getattr(setup, '__name__', 'setup')}"
        if not callable(setup) or inspect.iscoroutinefunction(setup):
            raise WiringError(f"{name} must be a plain function, not async: def setup(manager)")
        parameters = list(inspect.signature(setup).parameters.values())
        if not parameters:
            raise WiringError(f"{name} must take the manager: def setup(manager)")
        model = _annotation(setup, parameters[1], name) if parameters[1:] else None
        if isinstance(model, type) and issubclass(model, BaseModel):
            return cls(name, setup, model)
        if any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters[1:]):
            raise WiringError(f"annotate the second parameter of {name} with a pydantic model of its settings")
        return cls(name, setup, None)


def installed() -> dict[str, importlib.metadata.EntryPoint]:
    return {entry.name: entry for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)}


def expanded(text: str) -> list[str]:
    """`text` has names of entry points, `package.module:setup`, `path/file.py:setup` or `all`, with commas between."""
    given = [name.strip() for name in text.split(",") if name.strip()]
    known = sorted(installed()) if any(":" not in name for name in given) else []
    names = [each for name in given for each in (known if name == "all" else [name])]
    for name in names:
        if ":" not in name and name not in known:
            hint = f"write {name}:setup" if name.endswith(".py") else f"installed are {', '.join(known) or 'none'}"
            raise ConfigError(f"no controller is named {name!r}: {hint}")
    if not names:
        raise ConfigError("--controllers names no controller")
    return names


def load_plugins(text: str) -> list[Plugin]:
    plugins: dict[Setup, Plugin] = {}
    for name in expanded(text):
        with blamed_on(f"loading {name}"):
            setup = _attribute(name) if ":" in name else installed()[name].load()
        plugins.setdefault(setup, Plugin.of(setup, name))
    return list(plugins.values())


@contextmanager
def blamed_on(step: str) -> Iterator[None]:
    """Turns an exception in a plug-in's code into one line that says where it was."""
    try:
        yield
    except Exception as error:
        library = str(Path(__file__).parents[1])
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not f.filename.startswith((f"{library}/", "<")) and "lib/python" not in f.filename]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise WiringError(f"{step} failed{where}: {text}") from None


def _attribute(reference: str) -> Setup:
    location, _, name = reference.rpartition(":")
    module = _run_file(Path(location)) if location.endswith(".py") else _import(location)
    if not hasattr(module, name):
        raise ConfigError(f"{location} has no function {name!r}")
    setup: Setup = getattr(module, name)
    return setup


def _import(name: str) -> ModuleType:
    """As with `python -m`, the current folder counts, though here it comes last and so can shadow nothing."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ConfigError(f"there is no file {path}")
    path = path.resolve()
    # Under a name of its own, so that a file called operator.py or types.py hides no other module.
    name = f"_ctrlrt_plugin_{path.stem}"
    while name in sys.modules:
        if sys.modules[name].__file__ == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _annotation(setup: Setup, parameter: inspect.Parameter, name: str) -> object:
    """Only this one is evaluated: the manager's may name something that is imported for type checkers alone."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    holder = type("Holder", (), {"__annotations__": {"settings": parameter.annotation}})
    with blamed_on(f"reading the annotations of {name}"):
        return typing.get_type_hints(holder, getattr(inspect.unwrap(setup), "__globals__", {}))["settings"]
