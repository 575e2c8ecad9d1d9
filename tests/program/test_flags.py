import sys
from datetime import timedelta
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

import ctrlrt
from ctrlrt._cli.manager import main
from ctrlrt._manager.manager import manager_internals
from ctrlrt._manager.namespace_selection import selection_of
from ctrlrt._program.plugins import Plugin, load_plugins
from ctrlrt._program.program import Program
from ctrlrt.api.core.v1 import Secret


class Shared(BaseModel):
    qps: float = 10


class Settings(Shared):
    period: ctrlrt.Duration = Field(default=90, description="100% of the time.")
    pause: timedelta = timedelta(seconds=1)
    fast: bool = True
    names: list[str] = []
    gates: dict[str, bool] = {}
    mode: Literal["a", "b"] = "a"
    folder: Path | None = None
    token: SecretStr = Field(default=SecretStr(""), max_length=3)


def parse(*argv, model=Settings, **environment):
    given = []

    def setup(manager, settings: model):
        given.append(settings)

    manager = Program([Plugin.of(setup)], argv, environment).wire()
    return given[0], manager


@pytest.mark.parametrize(
    ("argv", "environment", "field", "value"),
    [
        (["--period", "1m30.5s"], {}, "period", 90.5),
        (["--period=2"], {"CTRLRT_PERIOD": "3s"}, "period", 2),
        ([], {"CTRLRT_PERIOD": "3s"}, "period", 3),
        (["--pause=1m30s"], {}, "pause", timedelta(seconds=90)),
        (["--pause=2"], {}, "pause", timedelta(seconds=2)),
        (["--fast=false"], {}, "fast", False),
        (["--fast=F", "--fast"], {}, "fast", True),
        (["--names=a,b", "--names", "c"], {}, "names", ["a", "b", "c"]),
        (["--names="], {}, "names", []),
        ([], {"CTRLRT_GATES": "A=true, B=false"}, "gates", {"A": True, "B": False}),
        (["--folder", "a b"], {}, "folder", Path("a b")),
    ],
)
def test_fields_become_flags_and_variables(argv, environment, field, value):
    assert getattr(parse(*argv, **environment)[0], field) == value


def test_a_duration_default_may_be_text():
    class Timeouts(BaseModel):
        timeout: ctrlrt.Duration = "5m"

    assert parse(model=Timeouts)[0].timeout == 300


def test_the_standard_flags_reach_the_manager(tmp_path):
    contexts = [{"name": name, "context": {"cluster": name}} for name in "ab"]
    clusters = [{"name": name, "cluster": {"server": f"https://{name}.invalid"}} for name in "ab"]
    (file := tmp_path / "config").write_text(str({"current-context": "a", "contexts": contexts, "clusters": clusters}))
    _, manager = parse(
        *(f"--kubeconfig={file}", "--context=b", "--namespace=x", "--namespace=y", "--install-crds"),
        *("--cache-sync-timeout=5m", "--graceful-shutdown-timeout=-1s", "--leader-elect=false"),
    )
    life = manager._lifecycle
    assert (manager.config.server, manager.namespaces, life.coordinator) == ("https://b.invalid", ("x", "y"), None)
    assert (life._install_crds, life._sync_timeout, life.grace) == (True, 300, float("inf"))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--perio=hunter2"], "unknown flag --perio;"),
        (["hunter2"], "without a flag"),
        (["--period=soon"], "--period: "),
        (["--pause=hunter2"], "--pause: a duration is"),
        (["--mode=c"], "--mode: .*'a' or 'b'"),
        (["--gates=A"], "--gates takes pairs"),
        (["--token=hunter2"], "--token: "),
        (["--namespace="], "--namespace is empty"),
        (["--namespace=A_B"], "not a namespace's name"),
        (["--leader-elect"], "--leader-election-id"),
        (["--shards=2", "--leader-elect=false"], "cannot go with"),
    ],
)
def test_a_wrong_flag_is_named_without_its_value(argv, message):
    with pytest.raises(ctrlrt.Error, match=message) as caught:
        parse(*argv)
    assert "hunter2" not in str(caught.value)


def test_a_required_setting_and_a_wrong_variable_are_named():
    class Needy(BaseModel):
        api_url: str

    with pytest.raises(ctrlrt.ConfigError, match="--api-url: Field required"):
        parse(model=Needy)
    with pytest.raises(ctrlrt.ConfigError, match="CTRLRT_QPS: "):
        parse(CTRLRT_QPS="many")


def test_a_setting_cannot_take_the_name_of_a_standard_flag():
    class Clashing(BaseModel):
        namespace: str = ""

    with pytest.raises(ctrlrt.WiringError, match=r"--namespace is a standard flag: rename Clashing\.namespace"):
        parse(model=Clashing)


def test_two_models_share_a_flag_only_by_inheriting_it():
    class Clashing(BaseModel):
        qps: float = 10

    seen = []

    def first(manager, settings: Settings):
        seen.append(settings.qps)

    def second(manager, settings: Shared):
        seen.append(settings.qps)

    def third(manager, settings: Clashing):
        pass

    Program([Plugin.of(first), Plugin.of(second)], ["--qps=3"], {}).wire()
    assert seen == [3, 3]
    with pytest.raises(ctrlrt.WiringError, match="both define --qps"):
        Program([Plugin.of(first), Plugin.of(third)], [], {})


def test_one_plug_in_cannot_narrow_what_another_watches():
    async def nothing(request):
        pass

    def narrow(manager):
        manager.cache.configure(Secret, labels="mine")

    def watch(manager):
        manager.controller(Secret).complete(nothing)

    with pytest.raises(ctrlrt.WiringError, match="narrower narrows the cache of v1 Secret, which watcher uses whole"):
        Program([Plugin.of(watch, "watcher"), Plugin.of(narrow, "narrower")], [], {}).wire()


def test_help_shows_each_setting_with_its_default(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse("--help")
    assert "--period DURATION 100% of the time. (default: 1m30s)" in " ".join(capsys.readouterr().out.split())


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An outside package that is installed with an entry point."""
    source = "from __future__ import annotations\nimport pydantic\nclass S(pydantic.BaseModel):\n    n: int = 1\n"
    (tmp_path / "outside.py").write_text(source + "def setup(manager: Unimported, settings: S): pass\n")
    (tmp_path / "broken.py").write_text("import ctrlrt\ndef setup(manager):\n    manager.controller(None)\n")
    (info := tmp_path / "outside-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ctrlrt.controllers]\nmine = outside:setup\nunloadable = absent:setup\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("outside", None)


@pytest.mark.parametrize("text", ["mine", "outside:setup", "outside.py:setup", "mine, outside:setup"])
def test_a_controller_is_found_by_entry_point_module_or_file(site, text):
    (plugin,) = load_plugins(text)
    assert plugin.settings.__name__ == "S"


@pytest.mark.parametrize(
    ("argv", "code", "message"),
    [
        ([], 2, "\n  managed-resource\n  mine\n"),
        (["--controllers=nope"], 1, "no controller is named 'nope': installed are "),
        (["--controllers=outside.py"], 1, "write outside.py:setup"),
        (["--controllers=absent.py:setup"], 1, "there is no file absent.py"),
        (["--controllers=outside:absent"], 1, "has no function 'absent'"),
        (["--controllers=all"], 1, "loading unloadable failed: ModuleNotFoundError"),
        (["--controllers=broken.py:setup"], 1, "broken.py:3: a controller without a kind needs a name"),
        (["--controllers=mine", "--m=2"], 2, "unknown flag --m"),
    ],
)
def test_a_wrong_choice_gets_a_short_message(site, capsys, argv, code, message):
    with pytest.raises(SystemExit) as caught:
        main(argv)
    error = capsys.readouterr().err
    assert (caught.value.code, message in error, "Traceback" in error) == (code, True, False), error


@pytest.mark.parametrize(
    ("argv", "environment", "complaint"),
    [
        (["--namespace-selector="], {}, "--namespace-selector: it is empty"),
        ([], {"CTRLRT_NAMESPACE_SELECTOR": " "}, "CTRLRT_NAMESPACE_SELECTOR: it is empty"),
        (["--namespace-selector=team a"], {}, "--namespace-selector: cannot read the selector"),
        (["--namespace-selector=team=$(TEAM)"], {}, "--namespace-selector: cannot read the selector"),
        (["--namespace-selector=team", "--namespace=a"], {}, "not both"),
        (["--namespace=a"], {"CTRLRT_NAMESPACE_SELECTOR": "team"}, "not both"),
    ],
)
def test_a_namespace_selector_never_means_every_namespace(argv, environment, complaint):
    with pytest.raises(ctrlrt.ConfigError, match=complaint):
        parse(*argv, **environment)


def test_a_namespace_selector_may_hold_commas_and_come_from_its_variable():
    _, manager = parse(CTRLRT_NAMESPACE_SELECTOR="team in (a, b),!paused")

    assert str(selection_of(manager_internals(manager).lifecycle).selector) == "!paused,team in (a,b)"
