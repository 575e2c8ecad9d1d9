"""`pairs` and `next` follow gopher-lua: indexes ascending, then other keys as they were first given a value."""

import random

import pytest

from ctrlrt_karmada.interpreter import InterpreterError
from ctrlrt_karmada.interpreter.lua.runtime import run

SHOW = """
function show(t)
  local by_pairs, by_next = "", ""
  for k, v in pairs(t) do by_pairs = by_pairs .. " " .. tostring(k) .. "=" .. tostring(v) end
  local k, v = next(t)
  while k ~= nil do
    by_next = by_next .. " " .. tostring(k) .. "=" .. tostring(v)
    k, v = next(t, k)
  end
  assert(by_pairs == by_next)
  return by_pairs:sub(2)
end
function same(...) return ... end
"""


def shown(statements, argument=None):
    return run(f"{SHOW} function f(t) {statements}\nreturn {{show(t)}} end", "f", [argument])[0]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("t = {} t.Created = 1 t.Running = 2 t.Failed = 3 t.Created = 4", "Created=4 Running=2 Failed=3"),
        ("t = {z = 1, ['y'] = 2; 'p', [0] = 3, [false] = false, a = 4, 'q'}", "1=p 2=q z=1 y=2 0=3 false=false a=4"),
        ("t = {z = 1, y = 2, z = 3, [1] = 'lost', 'kept', [-1] = 4}", "1=kept z=3 y=2 -1=4"),
        ("t = {z = nil, y = 1} t.x = nil t.z = 2 t.x = 3", "y=1 z=2 x=3"),
        ("t = {z = 1, y = 2, x = 3} t.z = nil t.w = 4 t.y = nil t.z = 5", "z=5 x=3 w=4"),
        ("t = {z = 1, y = 2, 3, 4} for k in pairs(t) do t[k] = nil end", ""),
        ("t = {} t[2^26] = 1 t[1.5] = 2 t[2^26 - 1] = 3 t[80] = 4", "80=4 67108863=3 67108864=1 1.5=2"),
        ("t = {[9] = 1} show(t) table.insert(t, 5, 2) table.insert(t, 0, 3)", "5=2 9=1 0=3"),
        ("t = {k = 0, 'a', 'b'} show(t) table.remove(t, 1) table.insert(t, 'c')", "1=b 2=c k=0"),
        ("t = {z = same(1, 2), same(3, nil, 4)}", "1=3 3=4 z=1"),
        ("t = {same(1, 2), z = same(3, 4)}", "1=1 z=3"),
        ("t = same -- {\n {z = 1, a = 2}", "z=1 a=2"),
        ("t = same(same){z = 1, a = same{y = 2}.y}", "z=1 a=2"),
        ("t = {z = 1, a = 2}\n(same)()", "z=1 a=2"),
        ("t = t or{z = 1 == 1, t == nil, [ ({'k'})[1] ] = '{', [[}]]}", "1=true 2=} z=true k={"),
        ("t = {z = (function() return{y = 1} end)().y, --[[ } ]] a --\n = 2}", "z=1 a=2"),
        ("t = {z = function() local a, b = 1, 2; b = 3 if a then a, b = b, a end return a end} t.z = t.z()", "z=3"),
    ],
)
def test_order(statements, expected):
    assert shown(statements) == expected


def test_json_objects_start_sorted_and_then_keep_order():
    given = {"inner": [{"m": 1, "z": 2, "b": 3, "gone": None}]}
    assert shown("t = t.inner[1] t.b = nil t.gone = 4 t.a = 5 t.b = 6", given) == "b=6 m=1 z=2 gone=4 a=5"
    found = "t = require('kube').getPodDependencies({spec = {serviceAccountName = 's'}}, 'n')[1] t.a = 1"
    assert shown(found) == "apiVersion=v1 kind=ServiceAccount name=s namespace=n a=1"


@pytest.mark.parametrize("seed", range(10))
def test_any_series_of_assignments_and_deletions(seed):
    rng = random.Random(seed)
    keys = [*range(-2, 12), 500, *"abcdefghijklmnop"]
    values, statements = {}, ["t = {}"]
    for step in range(rng.randrange(10, 120)):
        key, value = rng.choice(keys), rng.choice([step, step, "nil"])
        statements.append(f"t[{key!r}] = {value} show(t)")
        if value != "nil" or key in values:
            values[key] = value
    order = sorted(values, key=lambda key: key if isinstance(key, int) and key > 0 else 1000)
    assert shown(" ".join(statements)) == " ".join(f"{key}={values[key]}" for key in order if values[key] != "nil")


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("t = {[t] = 1}", "table index is nil"),
        ("t = {} t[nil] = 1", "table index is nil"),
        ("pairs(t)", r"bad argument #1 to 'pairs' \(table expected, got nil\)"),
        ("next(1)", "bad argument #1 to 'next'"),
        ("next({a = 1}, 'b')", "invalid key to 'next'"),
        ("table.insert(t, 1)", "bad argument #1 to 'insert'"),
        ("t = {a = 1 b = 2}", "'}' expected"),
        ("t = 1 }", "unexpected symbol"),
    ],
)
def test_errors_name_the_scripts_line(statements, message):
    with pytest.raises(InterpreterError, match=f"script:3: {message}"):
        run(f"local x = {{a = 1,\nb = 2}}\nfunction f(t) {statements} end", "f", [])


def test_a_result_of_the_largest_size_fits_in_memory():
    script = "function f() local t = {} for i = 1, 62000 do t[i] = {a = i, b = i, c = i} end return t end"
    assert len(run(script, "f", [])) == 62000
