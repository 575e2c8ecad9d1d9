"""`python -m e2e.kind [PYTEST_OPTION ...]` creates a kind cluster, runs e2e/ in it, and deletes it whatever happens."""

import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_HERE = Path(__file__).parent


def main(pytest_options: list[str]) -> int:
    if not shutil.which("kind"):
        print("kind is not on PATH: install it and Docker, or run `make test`, which needs neither", file=sys.stderr)
        return 1
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="ctrlrt-kind-") as folder:
        # A name and a kubeconfig of its own leave the user's clusters and current context alone.
        name, kubeconfig = f"--name=ctrlrt-e2e-{secrets.token_hex(3)}", f"--kubeconfig={folder}/kubeconfig"
        try:
            failure = subprocess.call(["kind", "create", "cluster", name, kubeconfig, f"--config={_HERE}/kind.yaml"])
            failure = failure or subprocess.call([sys.executable, "-m", "pytest", _HERE, kubeconfig, *pytest_options])
        except KeyboardInterrupt:
            failure = 128 + signal.SIGINT
        finally:
            deletion = subprocess.call(["kind", "delete", "cluster", name, kubeconfig])
    return failure or deletion


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
