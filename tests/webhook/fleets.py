"""A kind in three versions, each with fields that the others lack, and converters that simply leave those out."""

import ctrlrt
from ctrlrt import Model


class OldShip(Model):
    host: str
    port: int = 80


class Ship(OldShip):
    weight: int | None = None


class OldSpec(Model):
    minutes: int
    owner: str = ""
    ships: list[OldShip] = []
    zone: str | None = None
    legacy: str | None = None


class Spec(Model):
    seconds: int
    owner: str = ""
    ships: list[Ship] = []
    zones: list[str] = []
    note: str | None = None


class NextSpec(Spec):
    color: str | None = None


class OldStatus(Model):
    phase: str = ""


class Status(OldStatus):
    ready: int | None = None


def versions(group):
    class V1(ctrlrt.Resource, api_version=f"{group}/v1", kind="Fleet"):
        spec: OldSpec
        status: OldStatus = OldStatus()

    class V2(ctrlrt.Resource, api_version=f"{group}/v2", kind="Fleet"):
        spec: Spec
        status: Status = Status()

    class V3(ctrlrt.Resource, api_version=f"{group}/v3", kind="Fleet"):
        spec: NextSpec
        status: Status = Status()

    return V1, V2, V3


def setup(manager, group="example.com", stored=1):
    models = v1, v2, v3 = versions(group)

    def upgrade(old):
        ships = [Ship(host=ship.host, port=ship.port) for ship in old.spec.ships]
        zones = [] if old.spec.zone is None else [old.spec.zone]
        spec = Spec(seconds=old.spec.minutes * 60, owner=old.spec.owner, ships=ships, zones=zones)
        return v2(spec=spec, status=Status(phase=old.status.phase))

    def downgrade(new):
        ships = [OldShip(host=ship.host, port=ship.port) for ship in new.spec.ships]
        zone = next(iter(new.spec.zones), None)
        spec = OldSpec(minutes=new.spec.seconds // 60, owner=new.spec.owner, ships=ships, zone=zone)
        return v1(spec=spec, status=OldStatus(phase=new.status.phase))

    def copy_to(model):
        """Passes on unknown fields too, which the server then prunes."""
        return lambda obj: model.from_dict({**obj.to_dict(), "apiVersion": model.gvk.api_version})

    manager.crds(models[stored], *(model for model in models if model is not models[stored]))
    manager.webhooks.conversion(v1, v2, to_hub=upgrade, from_hub=downgrade)
    manager.webhooks.conversion(v3, v2, to_hub=copy_to(v2), from_hub=copy_to(v3))
    return models
