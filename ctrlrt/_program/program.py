"""From plug-ins and a command line to a wired manager. It needs no cluster, so tools use it too."""

import argparse
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._program.flags import Flags, Parser
from ctrlrt._program.plugins import Plugin, blamed_on
from ctrlrt._program.settings import StandardSettings

if TYPE_CHECKING:
    from ctrlrt._manager.manager import Manager


class Program:
    """Parsing comes first and imports little, so that `--help` and a mistyped flag answer quickly."""

    def __init__(
        self,
        plugins: Sequence[Plugin],
        argv: Sequence[str],
        environment: Mapping[str, str],
        parser: Parser | None = None,
    ) -> None:
        parser = parser or Parser()
        parser.usage = "%(prog)s [FLAG ...]"
        parser.epilog = "Each flag --some-name can also be set by the variable CTRLRT_SOME_NAME."
        parser.add_argument("--version", action=_Version, nargs=0, help="show ctrlrt's version and exit")
        flags = Flags(parser)
        flags.add("standard flags", StandardSettings)
        for plugin in plugins:
            if plugin.settings is not None:
                flags.add(f"flags of {plugin.name}", plugin.settings)
        self._plugins, self._settings = plugins, flags.parse(argv, environment)
        standard = self._settings[StandardSettings]
        assert isinstance(standard, StandardSettings)
        self.standard = standard

    def wire(self, new_manager: "Callable[..., Manager] | None" = None) -> "Manager":
        """`new_manager` is called in place of `Manager`, with the same arguments."""
        from ctrlrt._config.config import Config
        from ctrlrt._manager.manager import Manager, manager_internals
        from ctrlrt._telemetry.program import program_name

        standard = self.standard
        config = partial(Config.load, standard.kubeconfig, standard.context)
        manager = (new_manager or Manager)(config, **standard.manager_arguments())
        for plugin in self._plugins:
            manager_internals(manager).plugin = plugin.name
            with blamed_on(f"setting up {plugin.name}"):
                plugin.setup(manager, *([self._settings[plugin.settings]] if plugin.settings else []))
        modules = filter(None, (getattr(plugin.setup, "__globals__", None) for plugin in self._plugins))
        programs = tuple(dict.fromkeys(map(program_name, modules)))
        lifecycle = manager_internals(manager).lifecycle
        for cluster in lifecycle.wired():
            cluster_internals(cluster).rest.programs = programs
        lifecycle.check()
        return manager


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"ctrlrt {importlib.metadata.version('ctrlrt')}")
        parser.exit()
