"""Create an operator: a model, a reconciler, tests, packaging and a README. Nothing is overwritten."""

import argparse
import shlex
from pathlib import Path

from ctrlrt._scaffold.origin import Origin
from ctrlrt._scaffold.project import project_files, write_new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=Path, help="the folder, whose last part names the operator")
    parser.add_argument("--group", default="example.com", help="the kind's API group (default: %(default)s)")
    parser.add_argument("--kind", help="the kind's name (default: NAME in CamelCase)")


def run(options: argparse.Namespace) -> int:
    folder: Path = options.name
    files = project_files(folder.absolute().name, group=options.group, kind=options.kind, origin=Origin.installed())
    write_new(folder, files)
    print(f"Created {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  pip install --editable '.[test]'\n  pytest")
    return 0
