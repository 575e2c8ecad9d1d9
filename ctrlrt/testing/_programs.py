"""Finds the control plane's programs, and installs them on first use."""

import fcntl
import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

from ctrlrt.errors import Error
from ctrlrt.testing._processes import ProcessGroup, tail

_PROGRAMS = ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "kustomize")
_KUBERNETES = "1.34"
_PACKAGES = (
    f"kubernetes-server {_KUBERNETES}.*",
    f"kubernetes-client {_KUBERNETES}.*",
    "etcd",
    "kubernetes-helm 3.*",
    "kustomize",
)


def program_path(name: str) -> Path:
    """The path of etcd, etcdctl, kube-apiserver, kube-controller-manager, kubectl, helm or kustomize.

    Looks in `KUBEBUILDER_ASSETS`, then on `PATH`, and otherwise installs them all into the user's cache.
    Raises `ValueError` for another name, and `Error` if `KUBEBUILDER_ASSETS` is no folder or the install fails.
    """
    if name not in _PROGRAMS:
        raise ValueError(f"unknown program {name!r}: choose from {', '.join(_PROGRAMS)}")
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and not Path(assets).is_dir():
        raise Error(f"KUBEBUILDER_ASSETS names {assets}, which is not a folder: correct it or unset it")
    found = (assets and shutil.which(name, path=assets)) or shutil.which(name)
    return Path(found).absolute() if found else _installed_prefix() / "bin" / name


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Error(f"the local control plane needs the module {module}: install ctrlrt with its extra [testing]")


def _installed_prefix() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ctrlrt"
    prefix = cache / f"kubernetes-{_KUBERNETES}-{platform.machine()}"
    # Written last, so that an interrupted install is never taken for a whole one.
    complete = prefix / "complete"
    if complete.exists():
        return prefix
    require_extra("rattler")
    print(f"Installing Kubernetes {_KUBERNETES}, etcd, helm and kustomize into {prefix} ...", file=sys.stderr)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install(prefix)
                complete.touch()
    except OSError as error:
        raise Error(f"cannot install into {cache} ({error.strerror}): set XDG_CACHE_HOME to another folder") from None
    return prefix


def _install(prefix: Path) -> None:
    # A process of its own works under a running event loop too, and gives back the memory that solving takes.
    with ProcessGroup() as group:
        log = group.folder / "install.log"
        command = [sys.executable, "-m", "ctrlrt.testing._installer", str(prefix), str(group.folder), *_PACKAGES]
        if group.start(command, log).wait() != 0:
            raise Error(
                "cannot install the control plane from conda-forge; check the network, or put etcd, kube-apiserver "
                f"and kube-controller-manager in KUBEBUILDER_ASSETS or on PATH:\n{tail(log)}"
            )
