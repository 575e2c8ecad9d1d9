"""The server and its admission plug-ins quote a Secret's values. No error or log line may pass them on."""

import base64
import traceback

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt.testing import eventually
from tests.http.servers import SECRET

ENCODED = base64.b64encode(SECRET.encode()).decode()


@pytest.fixture
async def live(control_plane):
    async with ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig)) as client:
        yield client


def secret(namespace, **content):
    return ctrlrt.Unstructured(
        api_version="v1", kind="Secret", metadata={"name": "s", "namespace": namespace}, **content
    )


def assert_silent(error, logs):
    shown = "".join(traceback.format_exception(error)) + repr([error.args, vars(error), error.__context__, logs])
    assert SECRET not in shown
    assert ENCODED not in shown


@pytest.mark.parametrize("verb", ["create", "apply"])
@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ({"data": {"bad key": ENCODED}}, "a valid config key"),
        ({"data": {"a": SECRET}}, "illegal base64 data"),
        ({"stringData": {"a": [SECRET]}}, "cannot unmarshal|expected string"),
        ({"type": "kubernetes.io/tls", "stringData": {"tls.crt": SECRET}}, r"data\[tls.key\]: Required value"),
        ({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": SECRET}}, "Invalid value"),
    ],
)
async def test_a_refused_secret_is_explained_without_its_values(live, namespace, verb, content, kept):
    with capture_logs() as logs, pytest.raises(ctrlrt.ApiError, match=kept) as caught:
        await getattr(live, verb)(secret(namespace, **content))
    assert_silent(caught.value, logs)


async def test_a_harmless_refusal_is_passed_on_whole(live, namespace):
    await live.create(secret(namespace))
    with pytest.raises(ctrlrt.AlreadyExists, match=r'^secrets "s" already exists$'):
        await live.create(secret(namespace))


async def test_a_policy_that_quotes_the_value_gets_it_into_no_warning_or_error(live, control_plane, namespace):
    root, body = "/apis/admissionregistration.k8s.io/v1", {"metadata": {"name": "s"}, "data": {"a": ENCODED}}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}
            ],
        },
        "validations": [{"expression": "false", "messageExpression": "'it holds ' + string(object.data.a)"}],
    }
    objects = {f"validatingadmissionpolicies/{namespace}": policy} | {
        f"validatingadmissionpolicybindings/{namespace}-{action.lower()}": {
            "policyName": namespace,
            "validationActions": [action],
        }
        for action in ("Warn", "Deny")
    }
    for path, spec in objects.items():
        plural, name = path.split("/")
        control_plane.request("POST", f"{root}/{plural}", {"metadata": {"name": name}, "spec": spec})

    def quoted_by_the_server():
        try:
            control_plane.request("POST", f"/api/v1/namespaces/{namespace}/secrets?dryRun=All", body)
        except ctrlrt.ApiError as error:
            return ENCODED in str(error)

    async def warned_and_refused():
        with capture_logs() as logs, pytest.raises(ctrlrt.Invalid, match="ValidatingAdmissionPolicy") as caught:
            await live.create(secret(namespace, data={"a": ENCODED}))
        return logs and (caught.value, logs)

    try:
        await eventually(quoted_by_the_server)
        assert_silent(*await eventually(warned_and_refused))
    finally:
        for path in objects:
            control_plane.request("DELETE", f"{root}/{path}")


@pytest.mark.parametrize(
    "body",
    [
        f"<html>blocked: {SECRET}</html>",
        {"message": f'admission webhook "w" denied the request: {SECRET}', "reason": SECRET},
        {"details": {"causes": [{"reason": SECRET, "field": SECRET, "message": SECRET}]}},
    ],
)
async def test_whatever_a_gateway_or_webhook_says_is_withheld(proxied_rest, proxy, body):
    proxy.when().answer(400, body, {"Warning": f'299 - "saw {SECRET}"'})
    with capture_logs() as logs, pytest.raises(ctrlrt.BadRequest, match="withheld") as caught:
        await proxied_rest.request("POST", "/api/v1/namespaces/default/secrets", b"{}", secret=True)
    assert len(logs) == 1
    assert_silent(caught.value, logs)
