"""`ctrlrt-manager`: runs the controllers that `--controllers` names."""

import os
import sys
from collections.abc import Sequence

from ctrlrt._program.flags import Parser, UsageError
from ctrlrt._program.plugins import installed, load_plugins
from ctrlrt._program.program import Program
from ctrlrt._program.running import exit_on_error, serve

_HELP = "names of installed controllers, package.module:setup or path/file.py:setup, with commas between; or all"


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the chosen controllers until a signal stops them. Exits with a message if they cannot start."""
    arguments = sys.argv[1:] if argv is None else argv
    with exit_on_error():
        # The choice decides which other flags there are, so it is read first.
        first = Parser(add_help=False)
        first.add_argument("--controllers", action="append")
        chosen = ",".join(
            first.parse_known_args(arguments)[0].controllers or [os.environ.get("CTRLRT_CONTROLLERS", "")]
        )
        parser = Parser(
            prog="ctrlrt-manager",
            description="Runs Kubernetes controllers. With --controllers, --help shows their flags too.",
        )
        parser.add_argument("--controllers", metavar="NAMES", help=_HELP)
        if not chosen and not {"-h", "--help", "--version"}.intersection(arguments):
            names = "".join(f"\n  {name}" for name in sorted(installed())) or " none"
            raise UsageError(f"choose controllers with --controllers NAME,... (or all). Installed:{names}")
        serve(Program(load_plugins(chosen) if chosen else [], arguments, os.environ, parser))
