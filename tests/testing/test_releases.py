"""The makers' releases, played by a server on loopback."""

import dataclasses
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import ctrlrt
from ctrlrt.testing import _programs as programs
from ctrlrt.testing import _releases as releases
from ctrlrt.testing import program_path


class Maker(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.gate.wait(60)
        self.send_response(200 if self.path in self.server.files else 404)
        self.end_headers()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture
def maker(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    for name in ("PATH", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with ThreadingHTTPServer(("127.0.0.1", 0), Maker) as server:
        server.files, server.asked, server.gate = {}, [], threading.Event()
        server.gate.set()

        def publish(release, content):
            """Serves it and its checksum at the real paths, and makes it the only source of programs."""
            path, sums = urlsplit(release.url).path, urlsplit(release.sha256_url).path
            root, digest = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(content).hexdigest()
            listing = f"{'0' * 64}  another.zip\n{digest}  {path.rpartition('/')[2]}\n"
            server.files |= {path: content, sums: (digest if sums.endswith(".sha256") else listing).encode()}
            pinned = release.sha512 and hashlib.sha512(content).hexdigest()
            local = dataclasses.replace(release, url=root + path, sha256_url=root + sums, sha512=pinned)
            monkeypatch.setattr(programs, "_sources", lambda: [local])
            return local

        server.publish = publish
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.gate.set()
        server.shutdown()


def tar_of(files):
    """A file whose content is text becomes a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def packed(release, others=None):
    if not release.inside:
        return release.programs[0].encode()
    files = {f"{release.inside}/{name}": name.encode() for name in release.programs} | (others or {})
    if not release.url.endswith(".zip"):
        return tar_of(files)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return buffer.getvalue()


def files_under(folder):
    return {path.name for path in folder.rglob("*") if not path.is_dir()}


ETCD = releases.etcd("linux", "arm64")
EACH_FORM = pytest.mark.parametrize(
    "release",
    [
        ETCD,
        releases.etcd("darwin", "arm64"),
        releases.kubernetes_for_linux("kube-scheduler", "arm64"),
        releases.kubernetes_for_intel_mac(),
    ],
    ids=lambda release: release.name,
)


@EACH_FORM
def test_only_the_programs_are_unpacked_and_only_once(maker, tmp_path, release):
    maker.publish(release, packed(release, {"../../outside": b"", f"{tmp_path}/absolute": b"", "README.md": b""}))
    name = release.programs[0]
    path = program_path(name)
    assert (path.read_text(), os.access(path, os.X_OK)) == (name, True)
    assert files_under(tmp_path) == {*release.programs, "complete", "install.lock"}
    maker.files.clear()
    assert program_path(name) == path


@EACH_FORM
def test_a_damaged_download_is_discarded_and_the_next_try_works(maker, tmp_path, release):
    content, name, path = packed(release), release.programs[0], urlsplit(release.url).path
    maker.publish(release, content)
    maker.files[path] = content[:-1]
    with pytest.raises(ctrlrt.Error, match=r"has the checksum .* discarded"):
        program_path(name)
    assert files_under(tmp_path) == {"install.lock"}
    maker.files[path] = content
    assert program_path(name).read_text() == name


@pytest.mark.parametrize(
    "content", [b"<html>", tar_of({"etcd": b""}), tar_of({"other": b"", f"{ETCD.inside}/etcd": "../other"})], ids=len
)
def test_an_archive_without_the_program_is_refused(maker, content):
    maker.publish(ETCD, content)
    with pytest.raises(ctrlrt.Error, match=r"not an archive with the file .*/etcd"):
        program_path("etcd")


@pytest.mark.parametrize(
    ("sums", "message"),
    [(None, "404.*KUBEBUILDER_ASSETS"), (b"\n<html>\n", "no checksum for etcd-"), (b"0" * (2 << 20), "limit of 1 MiB")],
    ids=["absent", "page", "huge"],
)
def test_nothing_is_downloaded_without_a_checksum(maker, sums, message):
    maker.publish(ETCD, packed(ETCD))
    path = urlsplit(ETCD.sha256_url).path
    maker.files = {} if sums is None else {path: sums}
    with pytest.raises(ctrlrt.Error, match=message):
        program_path("etcd")
    assert maker.asked == [path]


def test_two_processes_share_one_download(maker):
    script = (
        "from ctrlrt.testing import _programs\n"
        "from ctrlrt.testing._releases import Release\n"
        f"_programs._sources = lambda: [{maker.publish(ETCD, packed(ETCD))!r}]\n"
        "print(_programs.program_path('etcd').read_text())"
    )
    maker.gate.clear()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    announced = [process.stderr.readline().split()[0] for process in both]
    maker.gate.set()
    assert [process.communicate(timeout=60)[0] for process in both] == ["etcd\n"] * 2
    assert announced == ["Installing"] * 2
    assert maker.asked.count(urlsplit(ETCD.url).path) == 1
