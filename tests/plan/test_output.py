"""What a plan prints, from made-up records."""

import base64
import io
import json
from urllib.parse import quote

import pytest

from ctrlrt._plan.output import as_json, as_text, exit_code
from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt._plan.output_terminal import Console
from ctrlrt._plan.result import Change, KeyProblem, Plan, Progress

PASSWORD = 'tr0ub4dor "&" 3/é'


def obj(kind, api_version="v1", metadata=None, **fields):
    metadata = {"name": "a", "namespace": "shop"} | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def change(before, after, **more):
    action = "create" if before is None else "delete" if after is None else "update"
    either = before or after
    return Change(action, either["apiVersion"], either["kind"], "shop", "a", before, after, **more)


def plan(*changes, **more):
    return Plan(list(changes), **{"controllers": ["shop"], "keys": 1} | more)


def text(*changes, **more):
    return as_text(plan(*changes, **more), SecretValues())


def document(*changes, **more):
    return json.loads(as_json(plan(*changes, **more), SecretValues()))


def b64(value):
    return base64.b64encode(value.encode()).decode()


def secret(metadata=None, **values):
    return obj("Secret", metadata=metadata, data={key: b64(value) for key, value in values.items()})


def template(image, **container):
    return {"spec": {"containers": [{"name": "proxy", "image": "p"}, {"name": "web", "image": image, **container}]}}


def test_a_diff_has_what_changes_and_the_way_there():
    def deployment(version, image, **container):
        noise = {"resourceVersion": version, "generation": int(version), "managedFields": [{"time": version}]}
        noise["annotations"] = {"ensure.ctrlrt.dev/shop": version}
        return obj("Deployment", "apps/v1", noise, spec={"replicas": 2, "template": template(image, **container)})

    before = deployment("1", "web:1", args=["-v", "old"])
    after = deployment("2", "web:2", args=["-v", "true"], env=[{"value": "1", "name": "N"}])
    assert text(change(before, after)).splitlines() == [
        "update Deployment shop/a [restarts Pods]",
        "    spec:",
        "      template:",
        "        spec:",
        "          containers:",
        "            - name: web",
        "              args:",
        '                - "-v"',
        "  -             - old",
        '  +             - "true"',
        "  +           env:",
        '  +             - name: "N"',
        '  +               value: "1"',
        "  -           image: web:1",
        "  +           image: web:2",
        "",
        "Plan for 1 key: 1 to update. Changes that restart Pods: 1. Nothing was stored.",
    ]


def test_a_long_text_shows_only_the_lines_near_a_change():
    lines = [f"line {number}" for number in range(100)]
    before = obj("ConfigMap", data={"file": "\n".join(lines)})
    after = obj("ConfigMap", data={"file": "\n".join(lines).replace("line 50", "new")})
    shown = [" ".join(line.split()) for line in text(change(before, after)).splitlines()[2:9]]
    assert shown == ["file: |", "line 48", "line 49", "- line 50", "+ new", "line 51", "line 52"]


def test_a_new_order_of_items_is_a_change():
    items = [{"name": "a"}, {"name": "b"}]
    shown = text(change(obj("Thing", items=items), obj("Thing", items=items[::-1])))
    assert shown.splitlines()[2:5] == ["  +   - name: b", "      - name: a", "  -   - name: b"]


@pytest.mark.parametrize(
    ("kind", "version", "spec", "mark"),
    [
        ("StatefulSet", "apps/v1", lambda t: {"template": t}, " [restarts Pods]"),
        ("Custom", "example.com/v1", lambda t: {"groups": [{"pods": t}]}, " [restarts Pods]"),
        ("Pod", "v1", lambda t: t["spec"], " [restarts Pods]"),
        ("CronJob", "batch/v1", lambda t: {"jobTemplate": {"spec": {"template": t}}}, " [changes later Pods]"),
        ("DaemonSet", "apps/v1", lambda t: {"template": template("same"), "other": str(t)}, ""),
    ],
)
def test_what_restarts_pods_is_marked(kind, version, spec, mark):
    edit = change(*(obj(kind, version, spec=spec(template(image))) for image in "ab"))
    assert text(edit).splitlines()[0] == f"update {kind} shop/a{mark}"
    assert document(edit)["changes"][0]["restartsPods"] is ("restarts" in mark)


def test_a_recreated_object_is_one_diff_in_text_and_two_changes_in_json():
    old, new = (obj("Job", "batch/v1", spec={"template": template(image)}) for image in "ab")
    changes = change(old | {"status": {"succeeded": 1}}, None), change(None, new, unverified="it still exists")
    shown = text(*changes)
    assert shown.startswith("recreate Job shop/a [deletes] [restarts Pods] [unverified]\n")
    assert "it still exists" in shown
    assert "proxy" not in shown
    assert "succeeded" not in shown
    assert [(c["action"], c["recreate"], c["before"] is None) for c in document(*changes)["changes"]] == [
        ("delete", True, False),
        ("create", True, True),
    ]


def test_a_secret_shows_which_keys_change_and_no_value():
    applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": '{"stringData":{"k":"former"}}'}}
    before = secret(applied, same="1", edited="2", gone="3")
    after = secret(applied, same="1", edited="4") | {"stringData": {"new": "plain"}}
    (shown,) = document(change(before, after))["changes"]
    assert shown["before"]["data"] == dict.fromkeys(["same", "edited", "gone"], "(hidden)")
    assert shown["after"]["data"] == {"same": "(hidden)", "edited": "(hidden, changed)"}
    assert shown["after"]["stringData"] == {"new": "(hidden)"}
    assert "former" not in json.dumps(shown)
    assert text(change(before, after)).splitlines()[1:7] == [
        "    data:",
        "  -   edited: (hidden)",
        "  +   edited: (hidden, changed)",
        "  -   gone: (hidden)",
        "  + stringData:",
        "  +   new: (hidden)",
    ]


def test_a_secret_inside_another_object_is_hidden():
    work = obj("Work", "example.com/v1", spec={"manifests": [secret(pin="1"), obj("Secret", stringData="malformed")]})
    manifests = document(change(None, work))["changes"][0]["after"]["spec"]["manifests"]
    assert (manifests[0]["data"], manifests[1]["stringData"]) == ({"pin": "(hidden)"}, {"": "(hidden)"})


@pytest.mark.parametrize(
    "spelled",
    [
        PASSWORD,
        b64(PASSWORD),
        quote(PASSWORD, safe=""),
        json.dumps(PASSWORD)[1:-1],
        repr(PASSWORD.encode())[2:-1],
        PASSWORD.encode().hex(),
        *(b64(f"{user}:{PASSWORD}") for user in ("a", "ab", "abc")),
    ],
)
def test_a_copied_or_quoted_value_is_hidden(spelled):
    copy = change(None, obj("ConfigMap", data={"url": f"db://{spelled}@host", spelled: ""}), unverified=spelled)
    problems = [KeyProblem("shop", "shop/a", f"refused {spelled}")]
    result = plan(copy, change(None, secret(p=f"{PASSWORD}")), failed=problems, unquiet=problems, notes=[spelled])
    for shown in (as_text(result, SecretValues()), as_json(result, SecretValues())):
        assert spelled[:9] not in shown
        assert "(hidden 1)" in shown
        assert "@host" in shown


def test_a_change_from_one_hidden_value_to_another_still_shows():
    copies = (obj("ConfigMap", data={"p": value, "tag": "latest"}) for value in ("test", "ab"))
    changes = change(*copies), change(secret(p="test"), secret(p="ab"))
    assert "  -   p: (hidden 1)\n  +   p: (hidden 2)\n" in text(*changes)
    assert document(*changes)["changes"][0]["after"]["data"]["tag"] == "latest"


def test_control_characters_never_reach_the_terminal():
    nasty = "a\x1b[2J\r\x9b\x07\u202e\x7f\u2028"
    created = obj("ConfigMap", data={nasty: nasty, "block": f"{nasty}\n{nasty}"})
    changes = [Change("create", "v1", nasty, nasty, f"{nasty}\nforged", None, created, nasty, nasty)]
    result = plan(*changes, failed=[KeyProblem(nasty, nasty, f"{nasty}\nforged")], notes=[nasty], skipped=[nasty])
    for shown in (as_text(result, SecretValues()), as_json(result, SecretValues())):
        assert shown.replace("\n", "").isprintable()
        assert "\nforged" not in shown


@pytest.mark.parametrize(
    ("changed", "more", "code", "words"),
    [
        (False, {}, 0, "Plan for 1 key: no changes."),
        (False, {"skipped": ["dns"]}, 0, "Skipped, as they lack plannable=True: dns"),
        (True, {}, 3, "delete Namespace shop/a [deletes]\n    This also deletes all that is in it."),
        (True, {"failed": [KeyProblem("shop", "a/b", "no luck")]}, 1, "Failed:\n  shop a/b: no luck"),
        (True, {"unquiet": [KeyProblem("shop", "a/b", "it counts")]}, 3, "Incomplete plan"),
        (False, {"unquiet": [KeyProblem("shop", "a/b", "it counts")]}, 1, "shop a/b: it counts"),
        (False, {"controllers": [], "skipped": ["dns"]}, 1, "No controller ran"),
    ],
)
def test_the_exit_code_and_the_summary_agree(changed, more, code, words):
    result = plan(*[change(obj("Namespace"), None)][:changed], **more)
    assert exit_code(result) == code
    assert words in as_text(result, SecretValues())


def test_progress_is_a_line_now_and_then_in_a_file():
    stream, now = io.StringIO(), 0
    console = Console(stream, SecretValues(), lambda: now)
    for now in range(12):
        console.progress(Progress(now, 12))
    console.finish()
    assert stream.getvalue().splitlines() == [f"Planned {done} of 12 keys" for done in (0, 5, 10)]


def test_on_a_terminal_progress_stays_below_the_operators_lines_and_is_erased():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    stream, secrets = Terminal(), SecretValues()
    secrets.learn(secret(key="first line\nsecond line"))
    console = Console(stream, secrets)
    console.progress(Progress(1, 2))
    for piece in ("\x1b[2Jsecond ", "line\nrest"):
        console.write(piece)
    console.finish()
    status = "Planned 1 of 2 keys"
    assert stream.getvalue().split("\r\x1b[K") == ["", status, f"\\x1b[2J(hidden 1)\n{status}", "rest\n", ""]
