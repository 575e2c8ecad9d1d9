"""An etcd that is recent enough for streaming lists. conda-forge has only 3.4, so this may take Debian's."""

import os
import re
import shutil
import subprocess

import pytest

from ctrlrt.testing import program_path

# The API server streams lists only from an etcd that answers its requests for progress correctly.
OLDEST = (3, 5, 13)
SUITE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
ADVICE = "streaming lists need etcd 3.5.13 or later: outside Debian, put one on PATH or in KUBEBUILDER_ASSETS"


def folder_with_recent_etcd(scratch):
    """Unpacks into `scratch`, with package lists of its own, so it needs no root and leaves the system as it is."""
    etcd = program_path("etcd")
    if tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", _run(scratch, etcd, "--version")).groups())) >= OLDEST:
        return etcd.parent
    _need(shutil.which("apt-get"), "there is no apt-get")
    mirrors = _run(scratch, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((each for each in mirrors if each.endswith("/debian/")), None)
    _need(mirror, "apt has no Debian mirror")
    (scratch / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {SUITE} main\n")
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::Etc::SourceList={scratch}/sources.list", "-oDir::Etc::SourceParts=-"]
    apt += [f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
    _run(scratch, *apt, "update", "--error-on=any")
    _run(scratch, *apt, "download", f"etcd-server/{SUITE}")
    _run(scratch, "dpkg-deb", "--extract", next(scratch.glob("etcd-server_*.deb")), "unpacked")
    return scratch / "unpacked" / "usr" / "bin"


def _run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
    _need(done.returncode == 0, f"{command[0]} failed: {done.stderr}")
    return done.stdout


def _need(met, problem):
    """`make test` must pass on any Linux, so only CI insists on these tests."""
    if not met:
        give_up = pytest.fail if os.environ.get("CTRLRT_REQUIRE_STREAMING") else pytest.skip
        give_up(f"{ADVICE} ({problem})")
