"""The controller's flags."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt, field_validator

from ctrlrt import Duration, Selector
from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.classes import DEFAULT_CLASS, ResourceClass

Period = Annotated[Duration, Field(gt=0)]


class Settings(BaseModel):
    target_kubeconfig: Path | None = Field(
        default=None, description="The cluster that gets the objects; by default, that of the ManagedResources."
    )
    target_namespace: list[str] = Field(
        default=[], description="Watch and change objects only in these namespaces of the target; by default, in all."
    )
    resource_class: str = Field(
        default=DEFAULT_CLASS, description="Handle ManagedResources with this spec.class; * means every class."
    )
    cluster_id: str = Field(
        default="",
        description="Prefix of each object's origin annotation. <cluster> reads it from the ConfigMap "
        "kube-system/cluster-identity; <default> does so if that exists.",
    )
    sync_period: Period = Field(default=60, description="How often each ManagedResource is applied again.")
    health_sync_period: Period = Field(default=60, description="How often health is checked when nothing changes.")
    always_update: bool = Field(default=False, description="Update every object on every pass, changed or not.")
    keep_garbage_collectable: bool = Field(
        default=False, description="Never delete ConfigMaps and Secrets labelled for Gardener's garbage collector."
    )
    managed_by_label_value: str = Field(
        default="", description=f"Inject the label {markers.MANAGED_BY} with this value. Changing it restarts pods."
    )
    max_concurrent_workers: PositiveInt = Field(default=10, description="ManagedResources applied at once.")
    health_max_concurrent_workers: PositiveInt = Field(default=10, description="ManagedResources checked at once.")

    @field_validator("resource_class")
    @classmethod
    def _fits_a_finalizer(cls, name: str) -> str:
        try:
            Selector({ResourceClass(name).finalizer: ""})  # A finalizer is spelt like the key of a label.
        except ValueError:
            raise ValueError("it ends a finalizer's name, so use up to 37 letters, digits, '-', '_' and '.'") from None
        return name

    @field_validator("managed_by_label_value")
    @classmethod
    def _fits_a_label(cls, value: str) -> str:
        Selector({markers.MANAGED_BY: value})
        return value
