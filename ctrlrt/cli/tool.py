"""`ctrlrt`, the controller author's tool.

Each command is the module of its name in this package, with `add_arguments(parser)` and `run(options) -> int`.
Only the chosen one is imported.
"""

import argparse
import importlib
import importlib.metadata
import signal
import sys
from collections.abc import Sequence

from ctrlrt.errors import Error

_COMMANDS = {
    "env": "run a local control plane and print its kubeconfig's path",
    "models": "print typed models for CRDs",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="ctrlrt", description="Tools for writing Kubernetes controllers.")
    parser.add_argument("--version", action="version", version=f"ctrlrt {importlib.metadata.version('ctrlrt')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in arguments[:1]:
            module = importlib.import_module(f"ctrlrt.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    options = parser.parse_args(arguments)
    try:
        return int(module.run(options))
    except Error as error:
        print(f"ctrlrt {arguments[0]}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
