"""Run an operator against a live cluster, store nothing, and print what it would change.

Other flags, all that follow `--`, and CTRLRT_* variables go to the manager, as in its Deployment.
The exit code is 0 if nothing would change, 3 if something would, and 1 if a key failed or no controller ran.
"""

import argparse
import asyncio
import os
import sys
import traceback

import structlog

from ctrlrt._http.diversion import sealed
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt._plan.output import as_json, as_text, exit_code
from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt._plan.output_terminal import Console, console_for_operator
from ctrlrt._plan.result import Plan
from ctrlrt._program.flags import Parser, UsageError
from ctrlrt._program.plugins import load_plugins
from ctrlrt._program.program import Program
from ctrlrt._program.running import raise_open_files_limit
from ctrlrt._telemetry.logs import configure_logging, forward_standard_logging
from ctrlrt.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help="what ctrlrt-manager's --controllers takes")
    add("--only-key", type=_names, action="extend", metavar="[NAMESPACE/]NAME,...", help="plan only these keys")
    add(
        "--only-namespace",
        type=_names,
        action="extend",
        metavar="NAMESPACE,...",
        help="plan only the keys in these; the manager's --namespace would also hide all others from the cache",
    )
    add("-o", "--output", choices=("text", "json"), default="text", help="the format (default: text)")
    parser.set_defaults(other_flags=[])


def run(options: argparse.Namespace) -> int:
    secrets = SecretValues()
    with console_for_operator(secrets) as console, secrets.learning(), sealed():
        try:
            result = _plan(options, console, secrets)
        except Error as error:
            print(f"ctrlrt plan: {error}", file=console)
            return 2 if isinstance(error, UsageError) else 1
        except Exception:
            # Python would print it past the console, with any Secret that it quotes.
            traceback.print_exc(file=console)
            return 1
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = as_json(result, secrets) if options.output == "json" else as_text(result, secrets, colour=colour)
    _print(text)
    return exit_code(result)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except BrokenPipeError:
        # A pager has quit. Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _plan(options: argparse.Namespace, console: Console, secrets: SecretValues) -> Plan:
    parser = Parser(prog="ctrlrt plan TARGET --")
    parser.add_argument("--controllers", help="ignored, so that a Deployment's arguments can be pasted: TARGET counts")
    program = Program(load_plugins(options.target), options.other_flags, os.environ, parser)
    if not structlog.is_configured():
        level = program.standard.log_level if "log_level" in program.standard.model_fields_set else "warning"
        configure_logging(program.standard.log_format, level)
        forward_standard_logging(level)
    raise_open_files_limit()
    manager = program.wire(planning_manager)
    console.status("Reading the cluster")
    keys, namespaces = options.only_key or (), options.only_namespace or ()
    return asyncio.run(plan(manager, keys=keys, namespaces=namespaces, progress=console.progress))


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError("a name is empty")
    return names
