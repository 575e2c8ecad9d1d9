import asyncio
import dataclasses
import re
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, create_model

import ctrlrt
from ctrlrt._crds.updating import HISTORY, is_current
from ctrlrt.api.core.v1 import PodTemplateSpec
from ctrlrt.api.meta.v1 import ObjectMeta

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture
def thing(namespace):
    def thing(version="v1", *, options=None, names=None, **fields):
        spec_model = create_model("Spec", __base__=ctrlrt.Model, **fields)

        @ctrlrt.crd(**options or {})
        class Thing(ctrlrt.Resource, api_version=f"{namespace}.example.com/{version}", **names or {}):
            spec: spec_model

        return Thing

    return thing


@pytest.fixture
def install(config):
    async def install(*kinds, config=config):
        manager = ctrlrt.Manager(config, install_crds=True)
        manager.crds(*kinds)
        async with manager:
            pass

    return install


@pytest.fixture
def path(namespace):
    return f"{CRDS}/things.{namespace}.example.com"


@pytest.fixture
def live(control_plane, path):
    return lambda: control_plane.request("GET", path)


def fields_of(crd):
    return set(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])


async def test_a_released_crd_gains_a_field_that_is_in_force_at_once(
    thing, install, client, control_plane, path, live, namespace
):
    await client.create(ctrlrt.Unstructured.from_dict(ctrlrt.crd_for(thing(a=(int, 0)))), field_manager="ctrlrt")
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/convert"}}
    edit = {"metadata": {"labels": {"team": "x"}}, "spec": {"conversion": {"strategy": "Webhook", "webhook": hook}}}
    control_plane.request("PATCH", path, edit)
    new = thing(a=(float, 0), b=(str, ""))
    await asyncio.gather(install(new), install(new))
    created = await client.create(new(metadata=ObjectMeta(name="t", namespace=namespace), spec={"b": "kept"}))
    assert created.spec.b == "kept"
    assert live()["metadata"]["labels"] == {"team": "x"}
    assert live()["spec"]["conversion"] == edit["spec"]["conversion"]


async def test_a_released_crd_gains_the_list_and_map_types_of_built_in_models(thing, install, client, live):
    def without_types(value):
        if not isinstance(value, dict):
            return value
        return {key: without_types(each) for key, each in value.items() if not re.search("-(list|map)-", key)}

    kind = thing(pod=(PodTemplateSpec | None, None))
    released = ctrlrt.crd_for(kind)
    released["spec"]["versions"] = [without_types(version) for version in released["spec"]["versions"]]
    await client.create(ctrlrt.Unstructured.from_dict(released), field_manager="ctrlrt")
    await install(kind)
    assert is_current(live(), ctrlrt.crd_for(kind))


async def test_an_intricate_crd_is_confirmed_and_then_never_written_again(thing, install, live):
    fields = {
        "pod": (PodTemplateSpec | None, None),
        "raw": (ctrlrt.Unstructured | None, None),
        "free": (dict[str, Any], {"a": [], "b": False}),
        "port": (int | str, 0),
        "share": (float, Field(1.0, gt=0.0, le=2.0)),
        "on": (bool, False),
        "tags": (Annotated[list[str], ctrlrt.ListType("set"), ctrlrt.CelRule("size(self) < 9")], []),
        "wait": (ctrlrt.Duration | None, None),
    }
    await install(thing())
    new = thing(**fields, options={"columns": [ctrlrt.PrinterColumn("On", ".spec.on", priority=0)]})
    await asyncio.wait_for(install(new), 20)
    before = live()
    await asyncio.wait_for(install(new), 20)
    assert live() == before
    assert fields_of(before) == set(fields)


class Port(ctrlrt.Model):
    name: str
    number: int = 0


class BarePort(ctrlrt.Model):
    name: str


async def test_what_could_lose_data_is_refused_by_name(thing, install, live):
    fields = {"ports": (list[Port], []), "free": (dict[str, Any], {}), "size": (float, 0), "mode": (str | None, "a")}
    await install(thing(**fields))
    before = live()
    for kinds, complaint in [
        ([thing(**fields | {"ports": (list[BarePort], [])})], r"v1, Thing.spec.ports\[\*\].number would be dropped"),
        ([thing(**fields | {"size": (int, 0)})], "spec.size would change from number to integer"),
        ([thing(**fields | {"free": (dict[str, str], {})})], "spec.free would no longer keep unknown"),
        ([thing(**fields | {"mode": (str, "a")})], "spec.mode would no longer keep a null"),
        (
            [thing(**fields | {"ports": (Annotated[list[Port], ctrlrt.ListType("map", "name")], [])})],
            "spec.ports would change its list-type from atomic to map",
        ),
        ([thing("v2", **fields)], "v1 would be removed while status.storedVersions lists it"),
        ([thing("v2"), thing(options={"served": False}, **fields)], "no converter from v1 .* Thing.spec.ports"),
        ([thing(names={"namespaced": False}, **fields)], "scope would change"),
        ([thing(names={"plural": "thingies"}, **fields)], "plural would change"),
    ]:
        with pytest.raises(ctrlrt.ConfigError, match=complaint):
            await install(*kinds)
    assert live() == before


async def test_of_two_releases_that_race_neither_drops_the_field_of_the_other(thing, install, live):
    await install(thing())
    outcomes = await asyncio.gather(install(thing(a=(int, 0))), install(thing(b=(int, 0))), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["ConfigError", "NoneType"]
    assert fields_of(live()) == {"ab"[outcomes.index(None)]}


async def test_an_earlier_crd_is_put_back_only_if_the_later_release_can_work_with_it(thing, install, live):
    def modes():
        spec = live()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        return "".join(spec["properties"]["mode"]["enum"])

    first, wider = thing(mode=(Literal["a", "b"], "a")), thing(mode=(Literal["a", "b", "c"], "a"))
    narrower = thing(mode=(Literal["a", "c"], "a"))
    for kind, expected in [(first, "ab"), (wider, "abc"), (first, "abc"), *[(narrower, "ac"), (wider, "abc")] * 2]:
        await install(kind)
        assert modes() == expected


@pytest.mark.parametrize("how", ["created", "edited", "applied", "adopted", "scripted", "stand-in"])
async def test_a_crd_of_somebody_else_is_left_alone(how, thing, install, client, control_plane, path, live):
    crd = ctrlrt.crd_for(thing(a=(int, 0)))
    if how == "created":
        control_plane.install_crds([crd])
    elif how == "scripted":
        crd["metadata"]["labels"] = {"app": "theirs"}
        await client.create(ctrlrt.Unstructured.from_dict(crd), field_manager="ctrlrt")
    else:
        await install(thing(a=(int, 0)))
        assert HISTORY in live()["metadata"]["annotations"]
    if how == "edited":
        control_plane.request("PATCH", path, {"spec": ctrlrt.crd_for(thing(a=(int, 1)))["spec"]})
    elif how == "applied":
        await client.apply(ctrlrt.Unstructured.from_dict(crd), field_manager="kubectl")
    elif how == "adopted":
        control_plane.request("PATCH", path, {"metadata": {"annotations": {"meta.helm.sh/release-name": "x"}}})
    await install(thing(a=(int, 0), b=(int, 0), options={"partial": how == "stand-in"}))
    assert fields_of(live()) == {"a"}


async def test_the_flag_is_harmless_without_rights(thing, install, config, live):
    await install(thing(a=(int, 0)))
    await install(thing(b=(int, 0)), config=dataclasses.replace(config, impersonate_user="nobody"))
    assert fields_of(live()) == {"a"}


def test_the_stored_version_must_be_served_and_a_successor_does_not_inherit_retirement(thing, namespace):
    old = thing(options={"served": False})

    class Thing(old, api_version=f"{namespace}.example.com/v2"):
        pass

    assert [version["served"] for version in ctrlrt.crd_for(Thing, old)["spec"]["versions"]] == [True, False]
    with pytest.raises(ctrlrt.WiringError, match="must be served"):
        ctrlrt.crd_for(old, Thing)
