"""Start a local control plane and one manager, play each controller's sample, and show what the controller did.

Run it with `make demo`, or from the top of the checkout as `python -m examples.demo [CONTROLLER ...]`.

A sample is `examples/samples/CONTROLLER.yaml`: a scenario (see e2e/README.md), played in the namespace
`demo-CONTROLLER`, with two steps that print. `say` narrates. `show` waits as `expect` does, and then prints fields
that it has read back from the server:

    about: Keeps a ConfigMap for each Greeting.
    steps:
      - say: A Greeting is created.
      - create: {apiVersion: example.com/v1, kind: Greeting, metadata: {name: hi}, spec: {message: hello}}
      - show: v1 ConfigMap hi
        has: {data: {message: hello}}
        fields: {message: data.message, owner: metadata.ownerReferences.0.kind}

All the controllers run in one manager, so a sample must expect the others to see its objects.
"""

import argparse
import contextlib
import shlex
import signal
import sys
import time
from pathlib import Path

import ctrlrt
from ctrlrt.testing import program_path
from e2e.cluster import Cluster, open_cluster
from e2e.manager import ManagerProcess
from e2e.scenario import Scenario

SAMPLES = {file.stem: file for file in sorted((Path(__file__).parent / "samples").glob("*.yaml"))}


def demonstrate(controllers: list[str], *, keep: bool) -> None:
    with contextlib.ExitStack() as stack:
        print("Starting etcd, kube-apiserver and the garbage collector ...", flush=True)
        cluster = stack.enter_context(open_cluster())
        flags = (f"--controllers={','.join(controllers)}", "--install-crds")
        print(f"Starting ctrlrt-manager {' '.join(flags)} ...", flush=True)
        with cluster.installing_crds():
            manager = stack.enter_context(ManagerProcess(cluster.kubeconfig, *flags))
        for controller in controllers:
            sample = Scenario(SAMPLES[controller], cluster, manager, namespace=f"demo-{controller}")
            print(f"\n{controller}: {sample.about}", flush=True)
            sample.play()
        manager.check_running()
        if keep:
            keep_running(cluster, manager)
    print("\nDone. Everything is stopped and removed.")


def keep_running(cluster: Cluster, manager: ManagerProcess) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        print(
            "\nThe cluster and the manager keep running until you press Ctrl-C. In another terminal:\n"
            f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
            f"  {shlex.quote(str(program_path('kubectl')))} get namespaces\n"
            f"  tail -f {shlex.quote(str(manager.log))}",
            flush=True,
        )
        while True:
            manager.check_running()
            time.sleep(1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("controllers", nargs="*", metavar="CONTROLLER", help="by default, all that have a sample")
    parser.add_argument("--keep", action="store_true", help="keep it all running afterwards, until interrupted")
    options = parser.parse_args()
    if unknown := set(options.controllers) - set(SAMPLES):
        parser.error(f"no sample for {', '.join(sorted(unknown))}: choose from {', '.join(SAMPLES)}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        demonstrate(list(dict.fromkeys(options.controllers or SAMPLES)), keep=options.keep)
    except ctrlrt.Error as error:
        print(f"The demo failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
