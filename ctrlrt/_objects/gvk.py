"""The name of a kind."""

from typing import NamedTuple


class GroupVersionKind(NamedTuple):
    """A kind in one version of its API group. The core group is the empty string."""

    group: str
    version: str
    kind: str

    @classmethod
    def parse(cls, api_version: str, kind: str) -> "GroupVersionKind":
        """Read an object's `apiVersion` and `kind`. Raises `ValueError` if either is empty or malformed."""
        group, _, version = api_version.rpartition("/")
        if not version or not kind or "/" in group:
            raise ValueError(f"expected an apiVersion such as 'apps/v1' and a kind, not {api_version!r} and {kind!r}")
        return cls(group, version, kind)

    @property
    def api_version(self) -> str:
        """The group and version as an object's `apiVersion` has them: `apps/v1`, or `v1` for the core group."""
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.api_version} {self.kind}"
