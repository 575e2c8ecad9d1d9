"""Whatever the public API mentions can be reached from `import ctrlrt`, and has a docstring."""

import ast
import importlib
import inspect
import py_compile
import shutil
import subprocess
import sys
import textwrap
import typing

import pytest

import ctrlrt
from ctrlrt._client.reader import query_of
from tools.api_reference import HANDED_OUT, MODULES

PUBLIC = {
    f"ctrlrt{suffix}.{name}": getattr(module, name)
    for suffix in (*MODULES, ".api.meta.v1")
    for module in [importlib.import_module(f"ctrlrt{suffix}")]
    for name in module.__all__
}


def is_public(value):
    return any(value is public for public in PUBLIC.values())


def is_visible(member):
    """Special methods count, as operators and `with` call them. Hooks that only pydantic or ctrlrt use do not."""
    return not member.startswith("_") or (member.endswith("__") and "pydantic" not in member and member != "__names__")


def annotations_in(node, *, constructor):
    """Those of a function, or of the members of a class that users see."""
    if isinstance(node, ast.ClassDef):
        for child in node.body:
            name = ast.unparse(child.target) if isinstance(child, ast.AnnAssign) else getattr(child, "name", "_")
            if constructor if name == "__init__" else is_visible(name):
                yield from annotations_in(child, constructor=constructor)
    elif isinstance(node, ast.AnnAssign):
        yield node.annotation
    else:
        arguments = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        yield from filter(None, [*arguments, node.returns])


def scope_of(module):
    """A module's names, with those that it imports only for the type checker."""
    scope = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), scope)
    return scope


def private_classes(value, scope):
    """ctrlrt's own private classes in a type. An alias or a type variable counts as what it stands for."""
    if isinstance(value, str | typing.ForwardRef):
        yield from private_classes(eval(getattr(value, "__forward_arg__", value), scope), scope)
    elif is_public(value) or typing.get_origin(value) is typing.Literal:
        return
    elif isinstance(value, list | tuple):
        for item in value:
            yield from private_classes(item, scope)
    elif isinstance(value, typing.TypeVar):
        yield from private_classes([value.__bound__, *value.__constraints__], scope)
    elif typing.get_origin(value) is typing.Annotated:
        yield from private_classes(value.__origin__, scope)
    elif origin := typing.get_origin(value):
        yield from private_classes([origin, *typing.get_args(value)], scope)
    elif inspect.isclass(value) and "__get__" in vars(value):
        yield from private_classes(value.__get__.__annotations__["return"], scope)
    elif inspect.isclass(value) and value.__module__.startswith("ctrlrt."):
        yield f"{value.__module__}.{value.__name__}"


def private_types_in(value):
    parts = value.__mro__ if inspect.isclass(value) else [value] if inspect.isfunction(value) else []
    for part in parts:
        if part.__module__.startswith("ctrlrt.") and (part is value or not is_public(part)):
            scope = scope_of(sys.modules[part.__module__])
            [node] = ast.parse(textwrap.dedent(inspect.getsource(part))).body
            for annotation in annotations_in(node, constructor=value.__name__ not in HANDED_OUT):
                yield from private_classes(ast.unparse(annotation), scope)
                yield from private_aliases(annotation, scope)


def private_aliases(annotation, scope):
    """One whose name starts with an underscore only abbreviates, and users spell out what it stands for."""
    for name in (node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)):
        if typing.get_origin(scope.get(name)) and not name.startswith("_") and not is_public(scope[name]):
            yield name


def test_every_type_in_a_public_signature_is_public():
    assert {name: found for name, value in PUBLIC.items() if (found := set(private_types_in(value)))} == {}


def undocumented(name, value):
    """Reads the source, where a dataclass has no made-up docstring and a subclass does not inherit one."""
    parts = value.__mro__ if inspect.isclass(value) else [value] if inspect.isfunction(value) else []
    docstrings = {}
    for part in parts:
        if part is value or (part.__module__.startswith("ctrlrt.") and not is_public(part)):
            [node] = ast.parse(textwrap.dedent(inspect.getsource(part))).body
            docstrings.setdefault(name, [ast.get_docstring(node)])
            for child in node.body if inspect.isclass(part) else []:
                if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) and not child.name.startswith("_"):
                    # Overloads, setters and overrides share one.
                    docstrings.setdefault(f"{name}.{child.name}", []).append(ast.get_docstring(child))
    return [each for each, found in docstrings.items() if not any(found)]


def test_every_public_class_function_and_method_has_a_docstring():
    """The built-in models under `ctrlrt.api` are left out: Kubernetes' own API reference describes them."""
    written = {name: value for name, value in PUBLIC.items() if ".api." not in name and not typing.get_origin(value)}
    assert [each for name, value in written.items() for each in undocumented(name, value)] == []


def test_a_missing_docstring_is_found():
    class Sample(dict):
        def bare(self): ...

        def explained(self):
            """It has one."""

    assert undocumented("Sample", Sample) == ["Sample", "Sample.bare"]


def test_the_walk_finds_a_private_class():
    assert "ctrlrt._client.live.Query" in set(private_types_in(query_of))


@pytest.mark.parametrize(
    "path", [*filter(None, MODULES), ".api.core.v1.Pod", ".api.autoscaling.v2.HorizontalPodAutoscaler"]
)
def test_a_plain_import_reaches_each_public_module(path):
    subprocess.run([sys.executable, "-c", f"import ctrlrt; ctrlrt{path}"], check=True)


def test_a_plain_import_loads_no_dependency():
    program = "import sys, ctrlrt; assert not {'pydantic', 'aiohttp'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_package_works_without_the_source_that_lists_its_names(tmp_path):
    package = shutil.copytree(ctrlrt.__path__[0], tmp_path / "ctrlrt")
    py_compile.compile(package / "__init__.py", package / "__init__.pyc")
    (package / "__init__.py").unlink()
    program = "import ctrlrt; assert ctrlrt.__file__.endswith('.pyc'); ctrlrt.Manager, ctrlrt.predicates"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_the_names_for_a_star_import_are_written_out_for_type_checkers_and_hold_no_module():
    [names] = [node.value for node in ast.parse(inspect.getsource(ctrlrt)).body if isinstance(node, ast.Assign)]
    assert ast.literal_eval(names) == [name for name in dir(ctrlrt) if not inspect.ismodule(getattr(ctrlrt, name))]


def test_a_misspelt_module_is_a_missing_attribute():
    assert not hasattr(ctrlrt, "source")
    assert not hasattr(ctrlrt.api, "cores")
    assert not hasattr(ctrlrt.api.core, "v2")
