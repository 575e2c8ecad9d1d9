"""`ctrlrt`, the controller author's tool.

Each command is the module of its name in this package, with `add_arguments(parser)` and `run(options) -> int`.
Only the chosen one is imported.
One that sets a default for `other_flags` gets there the arguments that it does not know.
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
    "dev": "run an operator on a local control plane, and restart it when a file is saved",
    "new": "create a new operator, with tests",
    "manifests": "print the CRDs, roles and Deployment that install an operator",
    "migrate": "rewrite a kind's objects in its stored version, so that an old version can go",
    "plan": "print what an operator would change in a cluster, and store nothing",
    "models": "print typed models for CRDs",
    "why": "show why a key was reconciled in a running manager",
    "inspect": "show a running manager's queues, informers and Leases",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that `argv` names, and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="ctrlrt", description="Tools for writing Kubernetes controllers.")
    parser.add_argument("--version", action="version", version=f"ctrlrt {importlib.metadata.version('ctrlrt')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if name in arguments[:1]:
            module = importlib.import_module(f"ctrlrt._cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    options, others = parser.parse_known_args(arguments)
    if others and "other_flags" not in options:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.other_flags = [flag for flag in others if flag != "--"]
    try:
        return int(module.run(options))
    except Error as error:
        print(f"ctrlrt {arguments[0]}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
