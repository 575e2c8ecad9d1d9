"""The operator that `sharded_cache.py` measures: examples/mirror_children.py, with or without a sharded cache."""

from pydantic import BaseModel

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from examples import mirror_children


class Settings(BaseModel):
    sharded_cache: bool = False


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    for kind in (mirror_children.Widget, ConfigMap):
        manager.cache.configure(kind, sharded=settings.sharded_cache)
    mirror_children.setup(manager)


if __name__ == "__main__":
    ctrlrt.run(setup)
