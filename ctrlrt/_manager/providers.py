"""Where member clusters come from."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from ctrlrt._clusters.member import MemberConfig
from ctrlrt._config.config import Config

if TYPE_CHECKING:
    from ctrlrt._manager.manager import Manager


class ClusterProvider(ABC):
    """Names the members of `manager.clusters`."""

    def setup(self, manager: "Manager") -> None:  # noqa: B027
        """Called once, by `manager.clusters`, to declare permissions and cache settings."""

    @abstractmethod
    def members(self, manager: "Manager") -> AsyncIterator[Mapping[str, Config | MemberConfig]]:
        """Yield all members by name, at the start and after each change. One that is left out has gone."""
