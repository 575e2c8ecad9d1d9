"""The language and libraries that a script sees. These run it in this process; test_sandbox.py has the limits."""

import json

import pytest

from ctrlrt_karmada.interpreter import InterpreterError
from ctrlrt_karmada.interpreter.lua.runtime import run


def evaluate(expression, *arguments):
    script = f"local kube = require('kube') function f(a, b) return {{value = {expression}\n}} end"
    result = run(script, "f", arguments)
    return result.get("value") if result else None


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('"g" .. 12', "g12"),
        ('"g" .. 24 / 2 .. "h" .. 1 + 1', "g12h2"),
        ("2^53 .. ''", "9007199254740992"),
        ("0.1 + 0.2 .. ''", "0.30000000000000004"),
        ("1 / 3 .. ''", "0.3333333333333333"),
        ("tostring(1500000001.5)", "1.5000000015e+09"),
        ("tostring(1e15)", "1000000000000000"),
        ("tostring(-0.00001)", "-1e-05"),
        ("tostring(1 / 0) .. tostring(0 / 0)", "+InfNaN"),
        ("table.concat({1e15, 0.5, 'x'}, 1)", "100000000000000010.51x"),
        ("('%s %v %d%% %5.1f %s'):format(1e15, true, 3, 2.25, nil)", "1000000000000000 true 3%   2.2 nil"),
        ("""'a..b' .. "c\\"..d" .. [[e..f]] .. [=[]]..]=] -- g..h""", 'a..bc"..de..f]]..'),
        ("(function(...) return select('#', ...) .. --[[ .. ]] '' end)(1, 2)", "2"),
        ("'é\\0\\n\\\\'", "é\0\n\\"),
        ("os.date('!%Y-%m-%d', 86400)", "1970-01-02"),
        ("type(os.time())", "number"),
        ("_VERSION", "Lua 5.1"),
        ("require('string') == string and _G.table == table", True),
    ],
)
def test_language(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    "name", ["io", "debug", "coroutine", "python", "os.getenv", "os.execute", "os.exit", "os.remove", "package.path"]
)
def test_absent(name):
    assert evaluate(f"type({name})") == "nil"


@pytest.mark.parametrize(
    "name",
    """collectgarbage dofile getfenv getmetatable load loadfile loadstring module newproxy rawequal rawget rawset
    setfenv setmetatable package.loadlib string.dump string.gsub string.rep ("").rep""".split(),  # noqa: SIM905
)
def test_present_but_raising(name):
    assert evaluate(f"type({name})") == "function"
    with pytest.raises(InterpreterError, match="is not supported"):
        evaluate(f"{name}('a', 1)")


@pytest.mark.parametrize("name", ["io", "debug", "python", "socket"])
def test_require_finds_nothing_else(name):
    with pytest.raises(InterpreterError, match=f"module {name} not found"):
        evaluate(f"require('{name}')")


@pytest.mark.parametrize("call", ["byte()", "find('x')", "format()", "gmatch('x')", "lower()", "match('x')", "sub(1)"])
def test_string_functions_stop_at_a_million_bytes(call):
    assert evaluate(f"select('#', a:{call})", "a" * 1_000_000) >= 1
    with pytest.raises(InterpreterError, match="more than 1000000 bytes"):
        evaluate(f"a:{call}", "a" * 1_000_001)


def test_json_to_lua():
    assert evaluate("{#a.list, a.list[2], type(a.gone), type(b)}", {"list": [1, None, 3], "gone": None}, None) == [
        2,
        3,
        "nil",
        "nil",
    ]
    assert evaluate("a", 2**53 + 1) == 2**53


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("{none = {}, outer = {inner = {}}}", {"outer": {}}),
        ("{{}, 1, {{}}}", [1, []]),
        ("{['a.b'] = {}, c = false, d = '', e = 0}", {"c": False, "d": "", "e": 0}),
        ("(function() local t = {1} return {t, t} end)()", [[1], [1]]),
        ("{6 / 2, 0.5, 1e18, 1e30}", [3, 0.5, 10**18, 1e30]),
    ],
)
def test_lua_to_json(expression, expected):
    assert json.dumps(evaluate(expression), sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_an_empty_result_is_a_list():
    assert run("function f() return {} end", "f", []) == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("function f( return", "script:1:"),
        ("\x1bLuaQ", "script:1:"),
        ("x = 1", "has no function f"),
        ("f = 1", "has no function f"),
        ("function f() end", "must return a table, not nil"),
        ("function f() return 'x' end", "must return a table, not string"),
        ("\nfunction f() error('no ' .. 1) end", "script:2: no 1"),
        ("function f() error() end", "nil"),
        ("function f() return {'a' .. nil} end", "script:1: attempt to concatenate a nil value"),
        ("function f() return {a = {1, k = 2}} end", "result.a mixes string keys"),
        ("function f() return {a = {[1] = 1, [3] = 3}} end", "result.a has keys that are neither"),
        ("function f() return {{[true] = 1}} end", r"result\[1\] has keys"),
        ("function f() return {a = f} end", "result.a is a function"),
        ("function f() return {a = 0 / 0} end", "result.a is not a finite number"),
        ("function f() local t = {} t.t = t return t end", "result.t contains itself"),
        ("function f() local t = {1} for i = 1, 300 do t = {t} end return t end", "nested more than 200 deep"),
        ("function f() local t = {1} for i = 1, 60 do t = {t, t} end return t end", "more than 250000 values"),
        ("function f() local s = 'x' for i = 1, 23 do s = s .. s end return {s} end", "larger than 4 MiB"),
    ],
)
def test_errors(script, message):
    with pytest.raises(InterpreterError, match=message):
        run(script, "f", [])


def test_a_script_leaves_nothing_for_the_next():
    vandal = """function f()
        left, error, string.upper, table.concat, math.floor, require('kube').resourceAdd = 1
        math.randomseed(1)
        return {1}
    end"""
    draws = set()
    for _ in range(3):
        assert run(vandal, "f", []) == [1]
        draws.add(evaluate("math.random()"))
    assert len(draws) == 3
    assert evaluate("{type(left), type(error), ('a'):upper(), kube.resourceAdd()}") == ["nil", "function", "A", "0"]


def resources(**lists):
    return {"resources": lists}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("resourceAdd('500m', '1.5')", "2"),
        ("resourceAdd('1Gi', nil, '512Mi')", "1536Mi"),
        ("resourceAdd('1k', '1Ki')", "2024"),
        ("resourceAdd('0', '1Ki', '1Ki')", "2Ki"),
        ("resourceAdd('1.5')", "1500m"),
        ("resourceAdd()", "0"),
        ("getResourceQuantity('250m')", 0.25),
        ("getResourceQuantity('2Ki')", 2048),
        ("getResourceQuantity(nil)", 0),
        (
            "getPodDependencies({spec = {serviceAccountName = 's', volumes = {}}}, nil)",
            [{"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "default", "name": "s"}],
        ),
        ("getPodDependencies({spec = {serviceAccountName = 's'}}, 7)[1].namespace", "7"),
        ("getPodDependencies({}, 'n') ~= nil", True),
        ("accuratePodRequirements({spec = {containers = {{name = 'c'}}}}) == nil", True),
    ],
)
def test_kube(expression, expected):
    assert evaluate(f"kube.{expression}") == expected


def test_pod_requirements():
    affinity = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
    spec = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "k", "value": "", "tolerationSeconds": 0, "unknown": 1}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": affinity}},
        "containers": [
            resources(requests={"cpu": "0.25", "memory": "1073741824"}, limits={"cpu": 9, "example.com/gpu": 1000}),
            resources(limits={"memory": "512Mi", "hugepages-2Mi": "2097152", "ephemeral-storage": "1G", "cake": 1}),
        ],
        "initContainers": [resources(requests={"cpu": 2, "memory": "1Mi"}), resources(limits={"cpu": "1"})],
        "overhead": {"cpu": "0.0001", "pods": 0},
    }
    assert evaluate("kube.accuratePodRequirements(a)", {"spec": spec}) == {
        "nodeClaim": {
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"key": "k", "tolerationSeconds": 0}],
            "hardNodeAffinity": affinity,
        },
        "resourceRequest": {
            "cpu": "2001m",
            "memory": "1536Mi",
            "hugepages-2Mi": "2Mi",
            "ephemeral-storage": "1000000000",
            "example.com/gpu": "1k",
        },
    }


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("resourceAdd('1', 1)", "argument 2 must be a string"),
        ("resourceAdd(false)", "argument 1 must be a string"),
        ("resourceAdd('')", "argument 1 is invalid"),
        ("resourceAdd('1e999999999')", "argument 1 is invalid"),
        ("resourceAdd(print)", "argument 1 is a function"),
        ("getResourceQuantity('-1')", "is negative"),
        ("getResourceQuantity('1e999')", "is too large"),
        ("getResourceQuantity()", r"takes \(quantity\), not 0 arguments"),
        ("getPodDependencies({})", r"takes \(template, namespace\)"),
        ("getPodDependencies(nil, 'n')", "argument 1 is required"),
        ("getPodDependencies({spec = {volumes = 1}}, 'n')", "template.spec.volumes must be a list"),
        ("accuratePodRequirements({spec = {overhead = {cpu = 'much'}}})", "template.spec.overhead.cpu is invalid"),
    ],
)
def test_kube_refuses(expression, message):
    with pytest.raises(InterpreterError, match=message):
        evaluate(f"kube.{expression}")
    assert evaluate(f"type(select(2, pcall(function() return kube.{expression} end)))") == "string"
