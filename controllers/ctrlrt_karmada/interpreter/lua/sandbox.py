"""A small pool of worker processes, started when first needed."""

import os
import signal
import sys
from contextlib import suppress
from typing import Any, Self

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from ctrlrt_karmada.interpreter.errors import InterpreterError

TIME_LIMIT = 1
"""Seconds for loading a script and calling it."""

_PROCESSES = 4
_STUCK_AFTER = 30  # A worker limits its own time. This is for one that cannot even start.
_REPLY_LIMIT = 32 * 2**20


class Sandbox:
    """Runs scripts, each call in a new Lua state, within limits of time and memory."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._slots = anyio.Semaphore(_PROCESSES, fast_acquire=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._idle:
            await self._idle.pop().stop()

    async def call(self, script: str, function: str, *arguments: Any) -> Any:
        """The table that the script's `function` returns, as JSON data. Raises `InterpreterError`."""
        async with self._slots:
            worker = await self._take_worker()
            try:
                reply = await worker.ask(msgspec.json.encode([script, function, arguments]))
            except BaseException:
                await worker.stop()
                raise
            self._idle.append(worker)
        if "error" in reply:
            raise InterpreterError(reply["error"])
        return reply["value"]

    async def _take_worker(self) -> "_Worker":
        while self._idle:
            worker = self._idle.pop()
            if worker.process.returncode is None:
                return worker
            await worker.stop()
        return _Worker(await _start_process())


async def _start_process() -> Process:
    # Only what Python needs to find the same code. The worker drops even that before it runs a script.
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
    try:
        # In a session of its own, it is spared the terminal's Ctrl-C while the manager drains.
        return await anyio.open_process(command, env=environment, stderr=None, start_new_session=True)
    except OSError as error:
        raise InterpreterError(f"cannot start a Lua worker: {error}") from None


class _Worker:
    def __init__(self, process: Process) -> None:
        assert process.stdin is not None and process.stdout is not None
        self.process = process
        self._requests, self._replies = process.stdin, BufferedByteReceiveStream(process.stdout)

    async def ask(self, request: bytes) -> Any:
        with anyio.move_on_after(_STUCK_AFTER):
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead):
                await self._requests.send(request + b"\n")
                return msgspec.json.decode(await self._replies.receive_until(b"\n", _REPLY_LIMIT))
            if (code := await self.process.wait()) == -signal.SIGALRM:
                raise InterpreterError(f"the script ran for more than {TIME_LIMIT} s")
            raise InterpreterError(f"the script's worker ended with status {code}")
        raise InterpreterError(f"the script's worker did not answer within {_STUCK_AFTER} s")

    async def stop(self) -> None:
        with anyio.CancelScope(shield=True):
            with suppress(ProcessLookupError):
                self.process.kill()
            await self.process.aclose()
