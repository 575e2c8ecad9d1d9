import subprocess
import sys

import pytest

import ctrlrt
from ctrlrt.testing import _installer as installer
from ctrlrt.testing import _programs as programs
from ctrlrt.testing import program_path


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in ("KUBEBUILDER_ASSETS", "CONDARC", "MAMBARC", "MAMBA_CHANNEL_ALIAS", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PATH", "XDG_CACHE_HOME", "HOME"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    pretend(monkeypatch, "Linux", "x86_64")


def pretend(monkeypatch, system, machine):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)


def put_program(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).touch(0o755)
    return folder / name


def test_kubebuilder_assets_come_before_the_path(tmp_path, monkeypatch):
    asset = put_program(tmp_path / "assets", "etcd")
    _, helm = (put_program(tmp_path / "PATH", name) for name in ("etcd", "helm"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(asset.parent))
    assert (program_path("etcd"), program_path("helm")) == (asset, helm)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "missing"))
    with pytest.raises(ctrlrt.Error, match="not a folder"):
        program_path("etcd")


def test_an_interrupted_install_is_begun_afresh_and_a_whole_one_is_kept(monkeypatch, capsys):
    def interrupted(_, prefix):
        put_program(prefix / "bin", "half")
        raise KeyboardInterrupt

    monkeypatch.setattr(programs._Packages, "install", interrupted)
    with pytest.raises(KeyboardInterrupt):
        program_path("etcd")
    monkeypatch.setattr(programs._Packages, "install", lambda _, prefix: put_program(prefix / "bin", "etcd"))
    etcd = program_path("etcd")
    assert list(etcd.parent.iterdir()) == [etcd]
    assert capsys.readouterr().err.count("Installing etcd") == 2
    assert (program_path("etcd"), capsys.readouterr().err) == (etcd, "")


def test_nothing_is_installed_beside_the_programs_of_envtest(tmp_path, monkeypatch):
    for name in ("etcd", "kube-apiserver", "kubectl"):
        put_program(tmp_path / "assets", name)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    for name in ("kube-controller-manager", "helm"):
        with pytest.raises(ctrlrt.Error, match=f"{name} is missing.*unset KUBEBUILDER_ASSETS"):
            program_path(name)
    assert list((tmp_path / "XDG_CACHE_HOME").iterdir()) == []
    earlier = tmp_path / "XDG_CACHE_HOME/ctrlrt/kubernetes-1.34-x86_64"
    helm, _ = put_program(earlier / "bin", "helm"), put_program(earlier, "complete")
    assert program_path("helm") == helm


@pytest.mark.parametrize(
    ("system", "machine", "missing"),
    [
        ("Linux", "x86_64", set()),
        ("Linux", "aarch64", set()),
        ("Darwin", "arm64", set()),
        ("Darwin", "x86_64", {"kube-controller-manager", "kube-scheduler"}),
        ("Windows", "AMD64", set(programs._PROGRAMS)),
    ],
)
def test_a_program_without_a_build_for_this_machine_says_so(monkeypatch, system, machine, missing):
    pretend(monkeypatch, system, machine)
    assert set(filter(programs.why_missing, programs._PROGRAMS)) == missing
    for name in missing:
        with pytest.raises(ctrlrt.Error, match=f"{name} is missing.* for {system} on {machine}"):
            program_path(name)


@pytest.mark.parametrize(
    ("known", "chosen"),
    [(["--experimental-"], "--experimental-"), (["--experimental-", "--"], "--"), (["--"], "--")],
    ids=["3.5", "3.6", "3.7"],
)
def test_etcd_gets_the_progress_flag_that_it_knows(tmp_path, known, chosen):
    name = "watch-progress-notify-interval"
    usage = "".join(f"echo '  {start}{name} 10m' >&2\n" for start in known)
    put_program(tmp_path / "PATH", "etcd").write_text(f"#!/bin/sh\n{usage}")
    assert programs.etcd_progress_flag() == chosen + name


def test_a_failed_install_names_the_other_ways(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "empty-mirror").as_uri())
    with pytest.raises(ctrlrt.Error, match="KUBEBUILDER_ASSETS or on PATH") as caught:
        program_path("etcd")
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    ("condarc", "channel"),
    [
        ("channel_alias: file:///mirror/", "file:///mirror/conda-forge"),
        ("custom_channels: {conda-forge: 'file:///custom'}", "file:///custom/conda-forge"),
        ("mirrored_channels: {conda-forge: ['file:///forge']}", "file:///forge"),
    ],
)
def test_condas_mirror_is_used(tmp_path, condarc, channel):
    (tmp_path / "HOME" / ".condarc").write_text(condarc)
    assert installer.channel() == channel


def test_the_pytest_plugin_is_found_by_itself_and_imports_nothing_heavy(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test(request):\n"
        "    assert request.config.pluginmanager.get_plugin('ctrlrt').control_plane\n"
        "    assert not {'aiohttp', 'pydantic', 'rattler', 'trustme'} & set(sys.modules)\n"
    )
    ended = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in ended.stdout, ended.stdout
