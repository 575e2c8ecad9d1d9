"""The code in the pages on objects, CRDs and deploying runs as printed."""

import re
from pathlib import Path

from ctrlrt import Manager, crd_for
from ctrlrt.scaffold.rbac import grants_of


def run(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    session = {"__name__": __name__}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), session)
    return session


def test_the_page_on_objects():
    assert run("objects.md")["deployment"].spec.template.spec.containers[0].name == "web"


def test_the_server_takes_the_crd_of_the_page(control_plane):
    session = run("crds.md")
    crd = crd_for(session["Proxy"], session["ProxyV1beta1"])

    stored = control_plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?dryRun=All", crd)

    assert stored["spec"]["names"]["shortNames"] == ["px"]


def test_the_page_on_deploying():
    run("deploying.md")["setup"](manager := Manager())

    assert ("", "apps", "deployments/scale", "patch") in grants_of(manager, None, "home")
