import json
from dataclasses import replace

import pytest

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.translate import translate
from ctrlrt_fleet.bundle.staging import Stager
from ctrlrt_fleet.bundle.targets import select
from tests.fleet.objects import bundle, candidate

HOSTILE = '${ fail "x" } {{ fail "y" }} --debug $(id)'
CLUSTER = candidate(
    labels={"env": "dev", "count": "3"},
    annotations={"note": HOSTILE, "fleet.cattle.io/hidden": "1"},
    templateValues={"db": {"host": "h", "port": 5432}, "none": None, "zero": 0, "list": [{"n": 1}, {"n": 2}]},
)


class Counting:
    def __init__(self, program):
        self.program, self.runs = program, 0

    async def run(self, *arguments):
        self.runs += 1
        return await self.program.run(*arguments)


async def render(stager, values, clusters=(CLUSTER,)):
    spec = bundle(helm={"values": values}).spec
    staged = await stager.stage(spec, "s", select(spec, clusters, []))
    return [json.loads(each.options)["helm"]["values"] for each in staged]


async def test_templates_mean_what_they_mean_to_go(programs):
    cases = {
        "${ .ClusterLabels.count }": 3,
        '${ "no" }': False,
        "${ .ClusterValues.db | toJson }": {"host": "h", "port": 5432},
        "${ .ClusterValues.zero }": 0,
        "${ .ClusterValues.none }": "<no value>",
        '${ .ClusterValues.none | default "d" }': "d",
        '${ index .ClusterLabels "zone" }': "<no value>",
        '${ get .ClusterLabels "zone" }': None,
        "${ len .ClusterAnnotations }": 1,
        "${ .ClusterAnnotations.note | quote }": HOSTILE,
        "${ range $i, $e := .ClusterValues.list }${ $i }x${ .n }${ $.ClusterName }${ end }": "0x1a1x2a",
        "${ with .ClusterValues.db }${ .host }${ end }": "h",
        '${ if eq .ClusterName "b" }${ .Missing }${ else }ok${ end }': "ok",
        "${ or .ClusterName .Missing }": "a",
        '${ (split "-" "x-z")._1 }': "z",
        '${ (index .ClusterValues "db").host }': "h",
        '${ (toDate "2006" "2020").Format "06x" }': "20x",
        "${ gt now.Year 2000 }": True,
        '${ fromJson "[1.5]" | first }': 1.5,
        "a ${- .ClusterName -} b${/* } */}": "aab",
        'x${ "}" }${ `}}` }': "x}}}",
        "x{{ .ClusterName }}{${ 1.5 }}": "x{{ .ClusterName }}{1.5}",
        "plain: text": "plain: text",
    }
    values = {f"k{index}": template for index, template in enumerate(cases)}
    kept = {"Error": "mine", "null": None, "big": 1e21, "text": "é<\n\n", "yes": "yes"}
    (rendered,) = await render(Stager(programs.helm), values | kept | {"${ .ClusterName }": 1})
    assert {template: rendered.pop(key) for key, template in values.items()} == cases
    assert rendered == kept | {"a": 1}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('${ .ClusterLabels.zone | default "x" }', 'render .*: cluster fleet/a: map has no entry for key "zone"$'),
        ('${ (split "-" "x")._1 }', 'render .*map has no entry for key "_1"'),
        ("${ upper 1 2 }", "render helm values template: cluster fleet/a: wrong number of args for upper"),
        ("${ end }", "parse helm values template: unexpected {{end}}"),
        ('${ "[" }', "interpret rendered template as helm values: cluster fleet/a: "),
        ('${ repeat 1100000 "x" }', "interpret .* larger than 1 MiB"),
        ('${ repeat 101 "[" }${ repeat 102 "[" }${ repeat 203 "]" }', "interpret .* nested more than 100 deep"),
    ],
)
async def test_failures_name_their_cause(programs, template, message):
    with pytest.raises(RenderError, match=f"^failed to {message}"):
        await render(Stager(programs.helm), {"v": template})


@pytest.mark.parametrize(
    "name",
    [
        "env",
        "expandenv",
        "getHostByName",
        "tpl",
        "include",
        "lookup",
        "required",
        "toYaml",
        "define",
        "template",
        "block",
    ],
)
@pytest.mark.parametrize("template", ['${ NAME "x" }', '${"}"|NAME}', "${ $x:=(NAME) }", "${- /* */}${'}' NAME -}"])
def test_functions_beyond_sprig_are_refused(template, name):
    with pytest.raises(RenderError, match=f'failed to parse helm values template: function "{name}" not defined'):
        translate(template.replace("NAME", name))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${ .a", "unclosed action"),
        ('${ "a }', "unterminated"),
        ("${ " + ".a" * 5000 + " }", "larger"),
        ("${/*}${/*}", "unclosed comment"),
        ("${/* a */ 1 }${/* b */}", "comment ends before closing delimiter"),
    ],
)
def test_malformed_actions(template, message):
    with pytest.raises(RenderError, match=message):
        translate(template)


async def test_helm_runs_only_for_new_values_or_data(programs):
    helm, values = Counting(programs.helm), {"v": "${ uuidv4 }-${ .ClusterName }"}
    stager, clusters = Stager(helm), [candidate(f"c{index:03}") for index in range(300)]
    first = await render(stager, values, clusters)
    assert (helm.runs, first[7]["v"][-4:]) == (2, "c007")
    assert await render(stager, values, clusters) == first
    assert helm.runs == 2
    assert (await render(stager, values, [*clusters, candidate("z")]))[:-1] == first


async def test_one_cluster_cannot_change_anothers_data(programs):
    values = {"v": '${ hasKey .ClusterValues "k" }${ $_ := set .ClusterValues "k" 1 }'}
    assert await render(Stager(programs.helm), values, [candidate("a"), candidate("b")]) == [{"v": False}] * 2


async def test_the_limits_are_for_one_cluster_not_for_a_batch(programs, monkeypatch):
    monkeypatch.setattr("ctrlrt_fleet.bundle.render.programs.MAX_OUTPUT", 3000)
    clusters = [candidate(name) for name in "abc"]
    rendered = await render(Stager(programs.helm), {"v": "${ repeat 1000 .ClusterName }"}, clusters)
    assert rendered == [{"v": name * 1000} for name in "abc"]


async def test_an_endless_template_is_stopped(programs):
    loop = "${ range until 99999 }${ range until 99999 }${ end }${ end }"
    with pytest.raises(RenderError, match="cluster fleet/a: helm needed more than its limit of 1 s of CPU time"):
        await render(Stager(replace(programs.helm, cpu_seconds=1)), {"v": loop})


async def test_a_greedy_template_is_stopped(programs):
    with pytest.raises(RenderError, match="limit of 512 MiB of memory"):
        await render(Stager(programs.helm), {"v": '${ repeat 2000000000 "x" | len }'})
