"""The `caBundle`s that a webhook configuration or a CRD has for one Service."""

import base64
import copy
import re
from collections.abc import Iterable
from typing import NamedTuple

from ctrlrt._manager.certificate_places import WebhookService
from ctrlrt._objects import Json
from ctrlrt._objects.resource import Unstructured

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Bundle(NamedTuple):
    pointer: str
    """Where it is in its object, as a JSON pointer."""
    certificates: list[bytes]

    def patch_to(self, certificates: Iterable[bytes]) -> Json:
        return {"op": "add", "path": self.pointer, "value": base64.b64encode(b"".join(certificates)).decode()}


def bundles_of(document: Json, service: WebhookService) -> list[Bundle]:
    """A webhook that is reached in any other way is somebody else's."""
    webhooks = {f"/webhooks/{index}": webhook for index, webhook in enumerate(document.get("webhooks") or ())}
    webhooks["/spec/conversion/webhook"] = document.get("spec", {}).get("conversion", {}).get("webhook", {})
    bundles = []
    for pointer, webhook in webhooks.items():
        config = webhook.get("clientConfig", {})
        if config.get("service", {}).items() >= {"namespace": service.namespace, "name": service.name}.items():
            found = _CERTIFICATE.findall(base64.b64decode(config.get("caBundle", "")))
            bundles.append(Bundle(f"{pointer}/clientConfig/caBundle", [each + b"\n" for each in found]))
    return bundles


def conversion_with(crd: Json, bundle: str) -> Unstructured:
    """A guarded apply of the CRD's whole conversion, with this encoded bundle.

    If we owned the bundle alone, applying a CRD that needs no more conversion would leave just that, which is invalid.
    """
    conversion = copy.deepcopy(crd["spec"]["conversion"])
    conversion["webhook"]["clientConfig"]["caBundle"] = bundle
    metadata = {key: crd["metadata"][key] for key in ("name", "uid", "resourceVersion")}
    head = {"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": metadata}
    return Unstructured.from_dict(head | {"spec": {"conversion": conversion}})


def cert_manager_mark(document: Json) -> str | None:
    """The annotation by which cert-manager writes this Secret, or this object's bundles."""
    marks = ("cert-manager.io/inject-", "cert-manager.io/certificate-name")
    return next((key for key in document["metadata"].get("annotations", ()) if key.startswith(marks)), None)
