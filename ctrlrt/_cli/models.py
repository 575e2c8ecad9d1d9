"""Print typed models for the CRDs in some files, or for some that a cluster serves."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import anyio

from ctrlrt._client.client import Client
from ctrlrt._config.config import Config
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._scaffold.crd_files import read_crds
from ctrlrt._scaffold.crd_models import KindVersion, models_source, served_versions
from ctrlrt.errors import Error, NotFound

_CRD = GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("files", nargs="*", default=[], metavar="FILE", help="YAML or JSON; - is standard input")
    source.add_argument("--from-cluster", nargs="+", metavar="CRD", help="a CRD's name, such as widgets.example.com")
    parser.add_argument("--kubeconfig", help="for --from-cluster; by default, as kubectl finds it")
    parser.add_argument("--context", help="for --from-cluster; by default, the current one")


def run(options: argparse.Namespace) -> int:
    if options.from_cluster:
        versions = anyio.run(_from_cluster, Config.load(options.kubeconfig, options.context), options.from_cluster)
    else:
        versions = [version for name in options.files for version in _from_file(name)]
    # Python reads source as UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(models_source(versions).encode())
    return 0


def _from_file(name: str) -> list[KindVersion]:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            return [version for crd in read_crds(file) for version in served_versions(crd)]
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from None
    except Error as error:
        raise Error(f"cannot use {'standard input' if name == '-' else name}: {error}") from None


async def _from_cluster(config: Config, names: Sequence[str]) -> list[KindVersion]:
    async with Client(config) as client:
        try:
            crds = [await client.get(_CRD, name) for name in names]
        except NotFound as error:
            raise Error(f"{error}; give its full name, as `kubectl get crds` lists it") from None
    return [version for crd in crds for version in served_versions(crd.to_dict())]
