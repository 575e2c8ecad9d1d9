"""The labels and annotations that steer the controller, and those that it leaves."""

from collections.abc import Mapping

PREFIX = "resources.gardener.cloud/"

DELETE_ON_INVALID_UPDATE = PREFIX + "delete-on-invalid-update"
DELETION_PROPAGATION = PREFIX + "deletion-propagation-on-invalid-update"
DESCRIPTION = PREFIX + "description"
FINALIZE_DELETION_AFTER = PREFIX + "finalize-deletion-after"
GARBAGE_COLLECTABLE = PREFIX + "garbage-collectable-reference"
IGNORE = PREFIX + "ignore"
KEEP_OBJECT = PREFIX + "keep-object"
MANAGED_BY = PREFIX + "managed-by"
MODE = PREFIX + "mode"
ORIGIN = PREFIX + "origin"
PRESERVE_REPLICAS = PREFIX + "preserve-replicas"
PRESERVE_RESOURCES = PREFIX + "preserve-resources"
SKIP_HEALTH_CHECK = PREFIX + "skip-health-check"

OPERATION = "gardener.cloud/operation"

# Stored objects carry this text, so any other would rewrite them all when the controller is swapped.
DESCRIPTION_TEXT = (
    "DO NOT EDIT - This resource is managed by gardener-resource-manager.\n"
    "Any modifications are discarded and the resource is returned to the original state."
)


def is_truthy(markers: Mapping[str, str], key: str) -> bool:
    """As Go's `strconv.ParseBool` reads it: `yes` is not true."""
    return markers.get(key) in ("1", "t", "T", "true", "True", "TRUE")
