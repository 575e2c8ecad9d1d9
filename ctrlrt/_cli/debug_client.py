"""What `why` and `inspect` share: asking a running manager, and printing what it says."""

import argparse
import http.client
import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ctrlrt._server.address import parse_address
from ctrlrt.errors import ConfigError, Error

_MAX_BYTES = 16 * 2**20


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--address",
        required=True,
        metavar="HOST:PORT",
        help="the manager's --debug-bind-address, or a port-forward to it",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def ask(address_text: str, path: str, field: str) -> dict[str, Any]:
    """The JSON that a manager serves at `path`. Raises `Error` if none comes, or if it lacks `field`."""
    if (address := parse_address(address_text, "--address")) is None:
        raise ConfigError("--address takes an address such as 127.0.0.1:8082")
    try:
        with closing(http.client.HTTPConnection(address.host or "127.0.0.1", address.port, timeout=10)) as connection:
            connection.request("GET", path)
            page = json.loads(connection.getresponse().read(_MAX_BYTES))
    except OSError as error:
        raise Error(
            f"no answer from {address} ({error.strerror or error}): start the manager with --debug-bind-address, "
            "and reach a pod with kubectl port-forward"
        ) from None
    except (http.client.HTTPException, ValueError, RecursionError):
        page = None
    if not isinstance(page, dict) or field not in page:
        raise Error(f"{address} does not answer as a manager's --debug-bind-address would")
    return page


def plain(value: object) -> str:
    """Escapes control characters, so that names from the cluster's users cannot drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


def seconds(value: float) -> str:
    """A duration in the unit that suits it, such as `250ms` or `3m`."""
    if value < 1:
        return f"{value * 1000:.0f}ms"
    return f"{value:.1f}s" if value < 120 else f"{value / 60:.0f}m" if value < 7200 else f"{value / 3600:.1f}h"


def table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Rows in aligned columns under their headings."""
    cells = [[plain(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
