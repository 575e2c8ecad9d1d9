"""Finds the control plane's programs, and installs them on first use."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ctrlrt.errors import Error
from ctrlrt.testing import _releases as releases
from ctrlrt.testing._processes import ProcessGroup, tail

_ETCD = ("etcd", "etcdctl")
_KUBE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_TOOLS = ("helm", "kustomize")
_PROGRAMS = (*_ETCD, *_KUBE, *_TOOLS)
_KUBERNETES = "1.34"
_KUBE_PACKAGES = (f"kubernetes-server {_KUBERNETES}.*", f"kubernetes-client {_KUBERNETES}.*")
_TOOL_PACKAGES = ("kubernetes-helm 3.*", "kustomize")


@dataclass(frozen=True)
class _Packages:
    """Packages of conda-forge that are installed together. `name` is their folder in the cache."""

    name: str
    programs: tuple[str, ...]
    specs: tuple[str, ...]

    def install(self, prefix: Path) -> None:
        require_extra("rattler")
        # A process of its own works under a running event loop too, and gives back the memory that solving takes.
        with ProcessGroup() as group:
            log = group.folder / "install.log"
            command = [sys.executable, "-m", "ctrlrt.testing._installer", str(prefix), str(group.folder), *self.specs]
            if group.start(command, log).wait() != 0:
                raise Error(
                    f"cannot install {', '.join(self.programs)} from conda-forge; check the network, "
                    f"or put those that you need in KUBEBUILDER_ASSETS or on PATH:\n{tail(log)}"
                )


_Source = _Packages | releases.Release


def program_path(name: str) -> Path:
    """The path of etcd, etcdctl, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, helm or kustomize.

    Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the user's cache, and otherwise installs it into that cache.
    Nothing is installed while `KUBEBUILDER_ASSETS` holds both etcd and kube-apiserver.
    Raises `ValueError` for another name, and `Error`, with the reason, if the program cannot be had.
    """
    if name not in _PROGRAMS:
        raise ValueError(f"unknown program {name!r}: choose from {', '.join(_PROGRAMS)}")
    if reason := why_missing(name):
        raise Error(reason)
    if found := _find(name):
        return found
    source = _source_of(name)
    assert source is not None
    return _install(source) / "bin" / name


def why_missing(name: str) -> str:
    """Why a program is neither here nor going to be installed. Empty if `program_path` can be expected to give it."""
    if _find(name):
        return ""
    if _source_of(name) is None:
        machine = f"{platform.system()} on {platform.machine()}"
        return f"{name} is missing, and there is no build of it to install for {machine}: put one on PATH"
    if _in_assets("etcd") and _in_assets("kube-apiserver"):
        return (
            f"{name} is missing, and nothing is installed while KUBEBUILDER_ASSETS holds etcd and kube-apiserver: "
            "put it there or on PATH, or unset KUBEBUILDER_ASSETS"
        )
    return ""


def etcd_progress_flag() -> str:
    """etcd's flag for the interval of progress reports. Its new name came in 3.6, and the old one went in 3.7."""
    usage = subprocess.run([program_path("etcd"), "--help"], capture_output=True, env={}, check=False)
    flag = "--watch-progress-notify-interval"
    return flag if flag.encode() in usage.stdout + usage.stderr else "--experimental-watch-progress-notify-interval"


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Error(f"the local control plane needs the module {module}: install ctrlrt with its extra [testing]")


def _sources() -> list[_Source]:
    """conda-forge has no etcd for Arm, and no Kubernetes for Intel Macs or Arm Linux."""
    system, machine = platform.system(), platform.machine()
    kubernetes = f"kubernetes-{_KUBERNETES}-{machine}"
    tools = _Packages(f"tools-{machine}", _TOOLS, _TOOL_PACKAGES)
    match system, machine:
        case "Linux", "x86_64":
            return [_Packages(kubernetes, _PROGRAMS, (*_KUBE_PACKAGES, "etcd", *_TOOL_PACKAGES))]
        case "Linux", "aarch64":
            servers = [releases.kubernetes_for_linux(program, "arm64") for program in _KUBE]
            return [releases.etcd("linux", "arm64"), *servers, tools]
        case "Darwin", "arm64":
            return [releases.etcd("darwin", "arm64"), _Packages(kubernetes, _KUBE, _KUBE_PACKAGES), tools]
        case "Darwin", "x86_64":
            # conda-forge's etcd stops at 3.4, with which the API server streams no lists.
            return [releases.etcd("darwin", "amd64"), releases.kubernetes_for_intel_mac(), tools]
    return []


def _source_of(name: str) -> _Source | None:
    return next((source for source in _sources() if name in source.programs), None)


def _in_assets(name: str) -> str | None:
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and not Path(assets).is_dir():
        raise Error(f"KUBEBUILDER_ASSETS names {assets}, which is not a folder: correct it or unset it")
    return shutil.which(name, path=assets) if assets else None


def _find(name: str) -> Path | None:
    if found := _in_assets(name) or shutil.which(name):
        return Path(found).absolute()
    if (source := _source_of(name)) and (_cache() / source.name / "complete").exists():
        return _cache() / source.name / "bin" / name
    return None


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ctrlrt"


def _install(source: _Source) -> Path:
    import fcntl  # Windows lacks it, and has no source to install from.

    cache = _cache()
    prefix = cache / source.name
    # Written last, so that an interrupted install is never taken for a whole one.
    complete = prefix / "complete"
    print(f"Installing {', '.join(source.programs)} into {prefix} ...", file=sys.stderr)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                source.install(prefix)
                complete.touch()
    except OSError as error:
        raise Error(f"cannot install into {cache} ({error.strerror}): set XDG_CACHE_HOME to another folder") from None
    return prefix
