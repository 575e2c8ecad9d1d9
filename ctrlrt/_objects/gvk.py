"""The name of a kind."""

from typing import NamedTuple


class GroupVersionKind(NamedTuple):
    """A kind in one version of its API group. The core group is the empty string."""

    group: str
    version: str
    kind: str

    @classmethod
    def parse(cls, api_version: str, kind: str) -> "GroupVersionKind":
        """Read an object's `apiVersion` and `kind`."""
        group, _, version = api_version.rpartition("/")
        if not version or not kind or "/" in group:
            raise ValueError(f"want an apiVersion such as 'v1' or 'apps/v1' and a kind, not {api_version!r}, {kind!r}")
        return cls(group, version, kind)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.api_version} {self.kind}"
