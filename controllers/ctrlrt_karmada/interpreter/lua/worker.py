"""The process that scripts run in: it answers each line of JSON on its input with one on its output.

It never outlives its parent for long. Idle, it ends when its input closes; busy, when its own timer fires.
"""

import os
import resource
import signal
import sys

import msgspec

from ctrlrt_karmada.interpreter.errors import InterpreterError
from ctrlrt_karmada.interpreter.lua import runtime
from ctrlrt_karmada.interpreter.lua.sandbox import TIME_LIMIT


def main() -> None:
    for name in ("order", "prelude"):  # No file can be opened later.
        runtime.compiled(name)
    _confine()
    for line in sys.stdin.buffer:
        script, function, arguments = msgspec.json.decode(line)
        # The kernel ends the process: a script cannot catch that, and it interrupts even a pattern match.
        signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT)
        try:
            reply = {"value": runtime.run(script, function, arguments)}
        except InterpreterError as error:
            reply = {"error": str(error)}
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.buffer.flush()


def _confine() -> None:
    os.environ.clear()
    for number in (signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    # A second line of defence behind the sandbox: no new file, socket or core dump.
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_CORE):
        resource.setrlimit(limit, (0, 0))


if __name__ == "__main__":
    main()
