"""Downloads programs from their makers' releases, for the platforms where conda-forge has no build."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctrlrt.errors import Error

_KUBERNETES = "v1.34.1"
_ETCD = "v3.6.4"  # The one that envtest pairs with that Kubernetes.
# From envtest-releases.yaml in kubernetes-sigs/controller-tools.
_INTEL_MAC_SHA512 = (
    "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651"
    "b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0"
)
_MAX_BYTES = 1 << 30
_MAX_CHECKSUMS_BYTES = 1 << 20
_TIMEOUT = 60


@dataclass(frozen=True)
class Release:
    """One published file: an archive of programs, or a single program."""

    name: str
    """Its folder in the cache."""
    programs: tuple[str, ...]
    url: str
    inside: str = ""
    """The folder of the archive that holds the programs. Empty if the file is itself the program."""
    sha512: str = ""
    sha256_url: str = ""
    """Where the maker publishes the checksum, if `sha512` does not pin it."""

    def install(self, prefix: Path) -> None:
        """Put the programs in `prefix/bin`. Nothing is unpacked unless the checksum matches."""
        (prefix / "bin").mkdir(parents=True)
        with tempfile.TemporaryFile(dir=prefix) as file:
            expected = self.sha512 or self._published_sha256()
            digest = hashlib.sha512() if self.sha512 else hashlib.sha256()
            for chunk in _download(self.url, _MAX_BYTES):
                digest.update(chunk)
                file.write(chunk)
            if digest.hexdigest() != expected:
                raise Error(f"{self.url} has the checksum {digest.hexdigest()}, not {expected}, so it was discarded")
            for program in self.programs:
                # Names in the archive never become paths here, so it can write nowhere else.
                target = prefix / "bin" / program
                with self._open(file, program) as content, target.open("wb") as output:
                    shutil.copyfileobj(content, output)
                target.chmod(0o755)

    def _published_sha256(self) -> str:
        """Kubernetes publishes the bare digest, and etcd the output of `shasum` for all its files."""
        text = b"".join(_download(self.sha256_url, _MAX_CHECKSUMS_BYTES)).decode(errors="replace")
        name = self.url.rpartition("/")[2]
        for words in map(str.split, text.splitlines()):
            if words and len(words[0]) == 64 and words[1:] in ([], [name]):
                return words[0]
        raise Error(f"{self.sha256_url} has no checksum for {name}")

    @contextmanager
    def _open(self, file: IO[bytes], program: str) -> Iterator[IO[bytes]]:
        file.seek(0)
        member = f"{self.inside}/{program}"
        try:
            if not self.inside:
                yield file
            elif self.url.endswith(".zip"):
                with zipfile.ZipFile(file) as zipped, zipped.open(member) as content:
                    yield content
            else:
                with tarfile.open(fileobj=file) as tar:
                    if not (regular := tar.getmember(member).isfile() and tar.extractfile(member)):
                        raise KeyError(member)
                    yield regular
        except (KeyError, tarfile.TarError, zipfile.BadZipFile):
            raise Error(f"{self.url} is not an archive with the file {member}") from None


def etcd(system: str, arch: str) -> Release:
    name, root = f"etcd-{_ETCD}-{system}-{arch}", f"https://github.com/etcd-io/etcd/releases/download/{_ETCD}"
    url = f"{root}/{name}.{'tar.gz' if system == 'linux' else 'zip'}"
    return Release(name, ("etcd", "etcdctl", "etcdutl"), url, inside=name, sha256_url=f"{root}/SHA256SUMS")


def kubernetes_for_linux(program: str, arch: str) -> Release:
    url = f"https://dl.k8s.io/{_KUBERNETES}/bin/linux/{arch}/{program}"
    return Release(f"{program}-{_KUBERNETES}-linux-{arch}", (program,), url, sha256_url=f"{url}.sha256")


def kubernetes_for_intel_mac() -> Release:
    """Kubernetes releases no servers for macOS. Its controller-tools project builds kube-apiserver, and no other."""
    tag = f"envtest-{_KUBERNETES}"
    name = f"{tag}-darwin-amd64"
    url = f"https://github.com/kubernetes-sigs/controller-tools/releases/download/{tag}/{name}.tar.gz"
    return Release(name, ("kube-apiserver", "kubectl"), url, "controller-tools/envtest", sha512=_INTEL_MAC_SHA512)


def _download(url: str, limit: int) -> Iterator[bytes]:
    size = 0
    try:
        with urllib.request.build_opener().open(url, timeout=_TIMEOUT) as reply:
            while chunk := reply.read(1 << 20):
                if (size := size + len(chunk)) > limit:
                    raise Error(f"{url} is larger than the limit of {limit >> 20} MiB")
                yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise Error(
            f"cannot download {url} ({error}); check the network, or put the program in KUBEBUILDER_ASSETS or on PATH"
        ) from None
