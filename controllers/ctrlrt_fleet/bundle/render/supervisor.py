"""Runs one program in a temporary folder, as a script in a process of its own.

It owns the folder and the program, and ends both as soon as its standard input closes. So nothing is left behind even
when the manager is killed. It imports only the standard library, so that it starts quickly.
"""

import contextlib
import errno
import marshal
import resource
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_BAD_NAME = frozenset({errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST})
_MAX_STDERR = 64 * 1024
_POLL_INTERVAL = 0.02


def supervise(folder: Path, command: list[str], files: dict[str, bytes], limits: dict[str, int]) -> dict[str, Any]:
    work = folder / "work"
    work.mkdir()
    for name, content in files.items():
        try:
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            with (work / name).open("xb") as file:  # Where case is ignored, one file must not replace another.
                file.write(content)
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            return {"bad_name": f"cannot write the file {name!r}: {error.strerror}"}
    code, greedy = _run(folder, command, limits)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (folder / "stderr").open(errors="replace", encoding="utf-8") as stderr:
        return {
            "code": code,
            "out_of_memory": greedy,
            "seconds": usage.ru_utime + usage.ru_stime,
            "stdout": (folder / "stdout").read_bytes(),
            "stderr": stderr.read(_MAX_STDERR).replace(str(work), ""),
        }


def _run(folder: Path, command: list[str], limits: dict[str, int]) -> tuple[int, bool]:
    """The exit status, and whether the program was ended for its memory."""
    # An empty home holds no plugin or kubeconfig, and an empty PATH no git.
    empty = str(folder / "empty")
    environment = {"HOME": empty, "PATH": empty, "TMPDIR": str(folder), "GOMAXPROCS": "2"}
    environment["GOMEMLIMIT"] = str(limits["RLIMIT_DATA"] * 3 // 4)
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=folder / "work",
            env=environment,
            preexec_fn=lambda: _limit(limits),
        )
    greedy = False
    try:
        while not greedy and process.poll() is None and not select.select([sys.stdin], [], [], _POLL_INTERVAL)[0]:
            # The kernel notices only at Go's next allocation that the last one was too large.
            greedy = _resident_bytes(process.pid) > limits["RLIMIT_DATA"]
    finally:
        process.kill()
    return process.wait(), greedy


def _limit(limits: dict[str, int]) -> None:
    for name, value in limits.items():
        with contextlib.suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(getattr(resource, name), (value, value))


def _resident_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    request = marshal.load(sys.stdin.buffer)
    try:
        with tempfile.TemporaryDirectory(prefix="ctrlrt-bundle-") as folder:
            reply = supervise(Path(folder).resolve(), **request)
    except OSError as error:
        reply = {"fault": error.strerror or str(error)}
    sys.stdout.buffer.write(marshal.dumps(reply))


if __name__ == "__main__":
    main()
