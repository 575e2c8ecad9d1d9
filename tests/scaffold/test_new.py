"""`ctrlrt new`."""

import ast
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ctrlrt._cli.tool import main
from ctrlrt._scaffold.origin import Origin
from ctrlrt._scaffold.project import project_files


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "controller", "package", "kind"),
    [
        ("queue", "queue", "queue_operator", "Queue"),
        ("web-app-operator", "web-app-operator", "web_app_operator", "WebApp"),
        ("DNSZone", "dns-zone", "dns_zone_operator", "DNSZone"),
        ("operator", "operator", "operator_operator", "Operator"),
        ("my_controller", "my-controller", "my_controller", "My"),
    ],
)
def test_names_follow_the_folders(tmp_path, name, controller, package, kind):
    assert main(["new", str(tmp_path / name)]) == 0

    project = tomllib.loads((tmp_path / name / "pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"ctrlrt.controllers": {controller: f"{package}.controller:setup"}}
    assert project["name"] == package.replace("_", "-")
    assert ast.parse((tmp_path / name / package / "api.py").read_text()).body[-1].name == kind


def test_the_current_folder_may_be_used_and_nothing_is_overwritten(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "shop").mkdir()
    (folder / "notes.txt").write_text("mine")
    (folder / "README.md").write_text("mine too")
    monkeypatch.chdir(folder)
    before = contents(folder)

    assert main(["new", "."]) == 1
    assert "already holds README.md; nothing was written" in capsys.readouterr().err
    assert contents(folder) == before

    (folder / "README.md").unlink()
    assert main(["new", ".", "--group=shop.example.org", "--kind=Till"]) == 0
    assert (folder / "sample.yaml").read_text().startswith('apiVersion: shop.example.org/v1\nkind: "Till"\n')
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["my app"], "cannot name a project"),
        (["2fast"], "cannot name a project"),
        (["a" * 41], "at most 40"),
        (["bundle"], "already has a meaning"),
        (["config-map"], "give --kind"),
        (["none"], "give --kind"),
        (["shop", '--kind=A"'], "give --kind"),
        (["shop", "--group=shop"], "give --group"),
        (["shop", "--group=shop.k8s.io"], "give --group"),
        (["file/shop"], "cannot write"),
    ],
)
def test_a_name_that_would_not_work_is_refused(tmp_path, monkeypatch, capsys, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()

    assert main(["new", *arguments]) == 1

    assert complaint in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("record", "url", "folder"),
    [
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, "file:///my%20src", "/my src"),
        ({"url": "file:///dist/ctrlrt.whl", "archive_info": {}}, "file:///dist/ctrlrt.whl", "/dist"),
        ({"url": "file:///src", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, "git+file:///src@abc", "/src"),
        (
            {"url": "https://example.com/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "lib"},
            "git+https://example.com/r@abc#subdirectory=lib",
            None,
        ),
    ],
)
def test_it_depends_on_ctrlrt_from_where_that_was_installed(record, url, folder):
    files = project_files("shop", group="example.com", kind=None, origin=Origin.recorded(record))

    project = tomllib.loads(files["pyproject.toml"])["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["test"])
    assert [(r.name, r.extras, r.url) for r in requirements] == [("ctrlrt", set(), url), ("ctrlrt", {"testing"}, url)]
    copies = [line for line in files["Dockerfile"].splitlines() if "--from=ctrlrt" in line]
    assert copies == ([f'COPY --from=ctrlrt [".", "{Path(folder)}/"]'] if folder else [])
    assert ("--build-context" in files["README.md"]) == bool(folder)
