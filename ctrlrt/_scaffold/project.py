"""A new operator's folder, from the files in `template/`."""

import importlib.metadata
import importlib.resources
import json
import keyword
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ctrlrt._crds.definition import is_custom_group
from ctrlrt._scaffold.model_fields import words
from ctrlrt._scaffold.origin import Origin
from ctrlrt.errors import Error

_TEMPLATES = {
    "README.md": "README.md",
    "pyproject.toml": "pyproject.toml",
    "Dockerfile": "Dockerfile",
    ".gitignore": "gitignore",
    "sample.yaml": "sample.yaml",
    "{package}/api.py": "api.py",
    "{package}/controller.py": "controller.py",
    "tests/test_controller.py": "test_controller.py",
}
_IMPORTED = ("ConfigMap", "FakeClient", "Field", "ObjectMeta")
# Leaves room for the suffixes of the objects that are named after it.
_LONGEST = 40


def project_files(folder_name: str, *, group: str, kind: str | None, origin: Origin) -> dict[str, str]:
    """The text of each file, by its relative path. Raises `Error` for a name that would not work."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", folder_name, re.ASCII):
        raise Error(f"{folder_name!r} cannot name a project: start with a letter, and use letters, digits, - and _")
    parts = words(folder_name)
    name = "-".join(parts).lower()
    if len(name) > _LONGEST:
        raise Error(f"{name!r} is too long: a project's name has at most {_LONGEST} characters")
    if name == "all" or name in _bundled_controllers():
        raise Error(f"--controllers={name} already has a meaning; choose another name, such as {name}-operator")
    if len(parts) > 1 and parts[-1].lower() in ("operator", "controller"):
        distribution, parts = name, parts[:-1]
    else:
        # Alone, the name could hide a module or a distribution that the project needs.
        distribution = f"{name}-operator"
    kind = "".join(part[0].upper() + part[1:] for part in parts) if kind is None else kind
    if not re.fullmatch(rf"[A-Z][A-Za-z0-9]{{0,{_LONGEST - 1}}}", kind) or keyword.iskeyword(kind) or kind in _IMPORTED:
        raise Error(f"{kind!r} cannot name the kind: give --kind a name of your own in CamelCase, such as WebApp")
    # The server takes a CRD in Kubernetes' own domains only with that project's approval.
    if not is_custom_group(group) or f".{group}".endswith((".k8s.io", ".kubernetes.io")):
        raise Error(f"{group!r} cannot name the group: give --group a domain of yours, such as example.com")
    package = distribution.replace("-", "_")
    values = {"name": name, "distribution": distribution, "package": package, "group": group, "kind": kind}
    values |= _dependency(origin)
    folder = importlib.resources.files("ctrlrt._scaffold") / "template"
    return {f"{package}/__init__.py": ""} | {
        path.format(package=package): Template((folder / f"{template}.tmpl").read_text()).substitute(values)
        for path, template in _TEMPLATES.items()
    }


def write_new(folder: Path, files: Mapping[str, str]) -> None:
    """Writes the files into `folder`. Raises `Error`, and writes nothing, if one is in the way."""
    tops = sorted({path.partition("/")[0] for path in files})
    try:
        if taken := [top for top in tops if (folder / top).exists() or (folder / top).is_symlink()]:
            raise Error(f"{folder} already holds {', '.join(taken)}; nothing was written")
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise Error(f"cannot write {error.filename or folder}: {error.strerror}") from None


def _bundled_controllers() -> set[str]:
    return importlib.metadata.distribution("ctrlrt").entry_points.select(group="ctrlrt.controllers").names


def _dependency(origin: Origin) -> dict[str, str]:
    """An image's build gets a local ctrlrt as a named context, and puts it where the requirement expects it."""
    # Hatchling reads braces as its own placeholders, and Docker expands variables and quotes even in JSON.
    specifier = origin.specifier.replace("{", "%7B").replace("}", "%7D")
    target = re.sub(r"""([\\$"'])""", r"\\\1", f"{origin.folder}/")
    return {
        "requirement": json.dumps(f"ctrlrt{specifier}", ensure_ascii=False),
        "test_requirement": json.dumps(f"ctrlrt[testing]{specifier}", ensure_ascii=False),
        "copy_ctrlrt": f"COPY --from=ctrlrt {json.dumps(['.', target])}\n" if origin.folder else "",
        "build_context": f"--build-context {shlex.quote(f'ctrlrt={origin.folder}')} " if origin.folder else "",
    }
