"""Reading and writing `metadata.managedFields`."""

from typing import NamedTuple

from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import paths_of, tree_of
from ctrlrt.testing._fake.fields import Path


class FieldManager(NamedTuple):
    name: str
    applies: bool
    subresource: str


class Claim(NamedTuple):
    """What one field manager owns, and when it last changed something."""

    paths: set[Path]
    api_version: str
    time: str | None


Owners = dict[FieldManager, Claim]


def owners_in(metadata: Json) -> Owners:
    """The field managers in `metadata`. As on the real server, one malformed entry voids them all."""
    owners: Owners = {}
    for entry in metadata.get("managedFields") or ():
        operation, version = entry.get("operation"), entry.get("apiVersion")
        if not (operation in ("Apply", "Update") and version and entry.get("fieldsType") == "FieldsV1"):
            return {}
        manager = FieldManager(entry.get("manager") or "", operation == "Apply", entry.get("subresource") or "")
        owners[manager] = Claim(paths_of(entry), version, entry.get("time"))
    return owners


def with_owners(document: Json, owners: Owners) -> Json:
    """The document with these managedFields, in the server's order. A manager that owns nothing has no entry."""
    order = sorted(owners, key=lambda manager: (not manager.applies, owners[manager].time or "", manager))
    entries = [_entry(manager, owners[manager]) for manager in order if owners[manager].paths]
    metadata = {name: value for name, value in document["metadata"].items() if name != "managedFields"}
    return {**document, "metadata": metadata | ({"managedFields": entries} if entries else {})}


def _entry(manager: FieldManager, claim: Claim) -> Json:
    entry = {
        "manager": manager.name,
        "operation": "Apply" if manager.applies else "Update",
        "apiVersion": claim.api_version,
        "time": claim.time,
        "fieldsType": "FieldsV1",
        "fieldsV1": tree_of(sorted(claim.paths)),
        "subresource": manager.subresource,
    }
    return {name: value for name, value in entry.items() if value}
