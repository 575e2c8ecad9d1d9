"""The files of an operator's chart."""

import importlib.resources
from collections.abc import Sequence
from typing import Any

from ctrlrt._objects import Json
from ctrlrt._program.plugins import load_plugins
from ctrlrt._scaffold.chart.settings import Setting, free_settings, read_settings
from ctrlrt._scaffold.chart.templates import NAMESPACE, Expression, Items, either, to_template
from ctrlrt._scaffold.installation import PARTS, Installation
from ctrlrt._scaffold.yaml_output import to_yaml
from ctrlrt.errors import ConfigError

# Helm makes the namespace, and uninstalling must not delete it with the objects in it.
_PARTS = [part for part in PARTS if part != "namespace"]
_MEANINGS = {
    "image": "The image that holds ctrlrt-manager and the operator.",
    "replicas": "More than one give a standby or, with shards, share the work.",
    "resources": "The manager's requests and limits.",
    "crds": "Whether this release installs and upgrades the CRDs. Uninstalling never deletes them.",
    "certManager": "Whether cert-manager issues the webhooks' certificate. Otherwise the manager makes its own.",
    "secretSettings": "Settings that come from a Secret, such as `api-token: {name: my-secret, key: token}`.",
    "settings": "The manager's flags, without the dashes. Put text in quotes. A release can set:",
}


class Chart:
    """An operator's chart. Takes what `Installation` does, and raises `ConfigError` as that does."""

    def __init__(self, target: str, flags: Sequence[str], *, name: str, cert_manager: bool) -> None:
        self._target, self._name, self._cert_manager = target, name, cert_manager
        self._settings = read_settings(load_plugins(target), flags)
        self._flags = [argument for setting in self._settings for argument in setting.arguments]
        self.installation = self._install(self._flags)
        self._name = self.installation.account.name
        self._free = free_settings(self._settings, self._shape)

    def files(self, *, image: str, replicas: int) -> dict[str, str]:
        """The text of each file, by its relative path."""
        [deployment] = self.installation.documents(["deployment"], image=image, replicas=replicas)
        crds, stand_ins = self._split_crds(self.installation)
        with_cert_manager = self._templates(self._install(self._flags, cert_manager=True))
        without = self._templates(self.installation)
        values: dict[str, Any] = {
            "image": image,
            "replicas": replicas,
            "resources": _container(deployment)["resources"],
            **({"crds": True} if crds else {}),
            **({"certManager": self._cert_manager} if with_cert_manager != without else {}),
            "secretSettings": {},
            "settings": {each.name: _default(each) for each in self._free if each.given and not each.secret},
        }
        templates = {part: either(".Values.certManager", with_cert_manager[part], without[part]) for part in _PARTS}
        if crds:
            templates["crds"] = f"{{{{- if .Values.crds }}}}\n{templates['crds']}{{{{- end }}}}\n"
        templates["deployment"] = f'{{{{- include "{self._name}.check" . }}}}\n{templates["deployment"]}'
        description = {"apiVersion": "v2", "name": self._name, "type": "application", "version": "0.1.0"}
        return {
            "Chart.yaml": _plain(description),
            "values.yaml": self._values(values),
            "templates/_helpers.tpl": self._helpers(list(values)),
            **{f"templates/{part}.yaml": text for part, text in templates.items() if text},
            # Helm creates what is in this folder only if it is missing, and never changes or deletes it.
            **({"crds/stand-ins.yaml": to_yaml(stand_ins)} if stand_ins else {}),
        }

    def _install(self, flags: Sequence[str], *, cert_manager: bool = False) -> Installation:
        return Installation(self._target, flags, name=self._name, namespace=NAMESPACE, cert_manager=cert_manager)

    def _shape(self, flags: Sequence[str]) -> object:
        """What `flags` lead to, but the manager's arguments. Kinds stand for their CRDs, which are slow to make."""
        installation = self._install(flags)
        [deployment] = installation.documents(["deployment"])
        del _container(deployment)["args"]
        kinds = [model.gvk for model in installation.crd_models]
        return kinds, deployment, installation.documents(["rbac", "webhooks"])

    def _templates(self, installation: Installation) -> dict[str, str]:
        parts = {part: installation.documents([part]) for part in _PARTS if part != "crds"}
        parts["crds"], _ = self._split_crds(installation)
        for crd in parts["crds"]:
            crd["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
        for document in parts["rbac"]:
            _rename_home_role(document)
        self._add_values(*parts["deployment"])
        return {part: to_template(documents) for part, documents in parts.items()}

    def _split_crds(self, installation: Installation) -> tuple[list[Json], list[Json]]:
        """The operator's own CRDs, and the stand-ins for other people's."""
        crds, borrowed = installation.documents(["crds"]), installation.borrowed_kinds
        stand_ins = [crd for crd in crds if crd["spec"]["names"]["kind"] in borrowed]
        if converted := [
            crd["spec"]["names"]["kind"] for crd in stand_ins if "webhook" in crd["spec"].get("conversion", ())
        ]:
            raise ConfigError(f"a chart cannot convert {converted[0]}: its model is partial, so its CRD is not ours")
        return [crd for crd in crds if crd not in stand_ins], stand_ins

    def _add_values(self, deployment: Json) -> None:
        container = _container(deployment)
        from_values = {setting.flag.name for setting in self._free}
        fixed = [argument for argument in container["args"] if argument.partition("=")[0] not in from_values]
        deployment["spec"]["replicas"] = Expression("int .Values.replicas")
        container["image"] = Expression('required "image is empty" .Values.image | quote')
        container["args"] = [*fixed, Items(f'include "{self._name}.args" . | trim')]
        container["resources"] = Expression(".Values.resources | default dict | toJson")
        container["env"] = Expression(f'include "{self._name}.env" .')

    def _values(self, values: dict[str, Any]) -> str:
        listed = "".join(f"#   {each.name}: {_summary(each)}\n" for each in self._free)
        return "".join(
            f"\n# {_MEANINGS[name]}\n{listed if name == 'settings' else ''}{_plain({name: value})}"
            for name, value in values.items()
        )

    def _helpers(self, values: list[str]) -> str:
        """Template names start with the chart's, as they are shared with the other charts of a release."""
        facts = {
            "values": values,
            "elects": self.installation.elects,
            "environment": self.installation.environment,
            "kinds": {each.name: each.kind for each in self._free},
            "required": [each.name for each in self._free if each.required],
            "fixed": [each.name for each in self._settings if each not in self._free],
        }
        helpers = (importlib.resources.files(__package__) / "helpers.tpl").read_text(encoding="utf-8")
        definition = f'{{{{- define "CHART.facts" }}}}\n{_plain(facts)}{{{{- end -}}}}\n\n'
        return (definition + helpers).replace('"CHART.', f'"{self._name}.')


def _container(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def _rename_home_role(document: Json) -> None:
    """The release may be in a namespace that the manager also works in, which has a Role of the usual name."""
    if document["kind"] in ("Role", "RoleBinding") and document["metadata"]["namespace"] == NAMESPACE:
        name = f"{document['metadata']['name']}:home"
        document["metadata"] = document["metadata"] | {"name": name}
        if "roleRef" in document:
            document["roleRef"]["name"] = name


def _default(setting: Setting) -> str:
    return ",".join(filter(None, setting.given)) if setting.flag.takes_many else setting.given[-1]


def _summary(setting: Setting) -> str:
    text = " ".join(("(In secretSettings.)" if setting.secret else "", setting.flag.info.description or ""))
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _plain(document: Json) -> str:
    return to_yaml([document]).removeprefix("---\n")
