"""`ctrlrt plan` as a process: its flags, its two streams and its exit code."""

# ruff: noqa: F811
import os
import subprocess
import sys

import pytest
from pydantic import BaseModel

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.plan.truth import control_plane, truth  # noqa: F401

TARGET = f"{__file__}:copier"
PASSWORD = "correct-horse"


class Settings(BaseModel):
    output: str = "none"
    colour: str = "none"


def copier(manager: ctrlrt.Manager, settings: Settings):
    """Copies a Secret that it does not change, and is careless with it."""
    print("setting up")
    subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)

    async def reconcile(config_map):
        secret = await manager.client.get(Secret, "login", namespace=config_map.metadata.namespace)
        password = secret.data["password"].decode()
        print(f"\x1b[2Jusing {password}")
        os.write(1, b"past sys.stdout\n")
        if config_map.metadata.name == "broken":
            raise ValueError(f"cannot log in with {password!r}")
        config_map.data = {"url": f"db://{password}@host", "settings": f"{settings.output} {settings.colour}"}
        await manager.client.patch(config_map)

    manager.cache.configure(ConfigMap, labels="copy")
    manager.controller(ConfigMap, name="copier", plannable=True).complete_with_object(reconcile)
    outsider(manager)


def crasher(manager):
    async def log_in():
        secret = await manager.client.get(Secret, "login", namespace=os.environ["NAMESPACE"])
        raise ValueError(secret.data["password"].decode())

    manager.on_start(log_in, plannable=True)
    copier(manager, Settings())


def outsider(manager):
    async def reconcile(request):
        raise AssertionError("it must not run")

    manager.controller(ConfigMap, name="outsider").complete(reconcile)


@pytest.fixture
async def scene(client, namespace):
    login = Secret(metadata=ObjectMeta(name="login", namespace=namespace), string_data={"password": PASSWORD})
    await client.create(login)
    for name in ("one", "two", "broken"):
        await client.create(ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels={"copy": ""})))


async def test_a_deployments_arguments_and_variables_apply_and_stdout_is_only_json(truth, scene, namespace):
    pasted = ["--controllers=shop", "--leader-elect", "--leader-election-id=shop", "--health-probe-bind-address=:8081"]
    flags = [*pasted, "--only-key", f"{namespace}/one", "--shards", "4", "--", "--output=ours"]
    plan = await truth.plan(TARGET, *flags, env={"CTRLRT_COLOUR": "red"})
    assert (plan.code, plan.actions) == (3, {("update", "ConfigMap", "one")}), plan
    assert plan.change("ConfigMap", "one")["after"]["data"] == {"url": "db://(hidden 1)@host", "settings": "ours red"}
    assert (plan.json["controllers"], plan.json["skipped"], plan.json["keys"]) == (["copier"], ["outsider"], 1)
    for line in ("setting up", "from a child", "past sys.stdout", "\\x1b[2Jusing (hidden 1)", "of 1 keys"):
        assert line in plan.stderr


async def test_a_failed_key_is_named_with_its_cause_and_without_the_secret(truth, scene, namespace):
    plan = await truth.plan(TARGET, f"--only-namespace={namespace}", "--log-level=debug", output="text")
    assert plan.code == 1
    assert f"copier {namespace}/broken: ValueError: cannot log in with '(hidden 1)'" in plan.stdout
    assert "Incomplete plan for 3 keys: 2 to update. Failed keys: 1." in plan.stdout
    assert "plannable=True: outsider" in plan.stdout
    assert PASSWORD not in plan.stdout + plan.stderr
    assert "\x1b" not in plan.stdout + plan.stderr


@pytest.mark.parametrize("flag", ["--only-key={0}/one,{0}/typo", "--only-namespace={0},typo"])
async def test_narrowing_to_what_does_not_exist_is_an_error(truth, scene, namespace, flag):
    plan = await truth.plan(TARGET, flag.format(namespace))
    assert plan.code == 1
    assert any("typo" in problem["key"] for problem in plan.json["failed"])


async def test_an_error_that_ends_the_plan_hides_the_secret_too(truth, scene, namespace):
    plan = await truth.plan(f"{__file__}:crasher", env={"NAMESPACE": namespace})
    assert (plan.code, plan.stdout) == (1, "")
    assert "(hidden 1)" in plan.stderr
    assert PASSWORD not in plan.stderr


async def test_without_a_plannable_controller_it_fails(truth):
    plan = await truth.plan(f"{__file__}:outsider")
    assert (plan.code, plan.json["changes"], plan.json["skipped"]) == (1, [], ["outsider"])


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["examples.greeting:setup", "--no-such-flag"], 2, "unknown flag --no-such-flag"),
        (["examples.greeting:setup", "--shards", "many"], 2, "--shards"),
        (["missing.py:setup"], 1, "there is no file missing.py"),
    ],
)
def test_a_wrong_command_line_is_explained(capfd, arguments, code, words):
    assert main(["plan", *arguments]) == code
    printed = capfd.readouterr()
    assert printed.out == ""
    assert words in printed.err
