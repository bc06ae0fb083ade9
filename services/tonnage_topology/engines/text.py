"""The engines whose result is text: Slurm's configuration, and the graph as JSON."""

from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from tonnage.model.errors import Invalid
from tonnage.runtime.threads import in_thread
from tonnage_topology.core import slurm
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.params import SlurmParams
from tonnage_topology.core.removal_limit import RemovalLimit
from tonnage_topology.core.report import PassFailed, Tally
from tonnage_topology.engines.base import Context, Engine, Work
from tonnage_topology.files import replace_file, run_command


class SlurmEngine(Engine):
    """The `slurm` engine, which writes only the file that the operator named, or else returns the text."""

    def __init__(self, params: SlurmParams, context: Context) -> None:
        super().__init__(params, context)
        self._params = params
        self._file = Path(self.settings.slurm_config_file)
        requested = PurePosixPath(params.topology_config_path)
        self.writes = bool(params.topology_config_path and self.settings.slurm_config_file)
        if self.writes:
            allowed = params.topology_config_path in (self.settings.slurm_config_file, self._file.name)
        else:
            allowed = not requested.is_absolute() and ".." not in requested.parts
        if not allowed:
            raise Invalid("engine.params.topologyConfigPath can only be the file in topology.slurmConfigFile")
        if params.reconfigure and not (self.writes and self.settings.slurm_reconfigure_command):
            raise Invalid(
                "engine.params.reconfigure needs topologyConfigPath, "
                "topology.slurmConfigFile and topology.slurmReconfigureCommand"
            )
        self._marker = self._file.parent / f".{self._file.name}.unloaded"

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return the configuration as output, or the write of the file if that is out of date."""
        text = (await in_thread(partial(slurm.render, graph, self._params, {}))).text
        if not self.writes:
            unwritten = ["topology.slurmConfigFile is not set, so no file was written"]
            return Work(output=text, warnings=unwritten if self._params.topology_config_path else [])
        try:
            old = self._file.read_text(encoding="utf-8", errors="replace") if self._file.exists() else ""
        except OSError as error:
            raise PassFailed(500, f"topology.slurmConfigFile cannot be read: {error.strerror}") from error
        limit.check(*slurm.losses(old, text))
        if old != text or (self._params.reconfigure and self._marker.exists()):
            return Work(first=partial(self._write, text))
        return Work(Tally(unchanged=1))

    async def _write(self, text: str) -> None:
        try:
            if self._params.reconfigure:
                # If the command fails, the next pass finds the same text, and must know to run it again.
                self._marker.touch()
            replace_file(self._file, text)
        except OSError as error:
            raise PassFailed(500, f"topology.slurmConfigFile cannot be written: {error.strerror}") from error
        if self._params.reconfigure:
            await run_command(self.settings.slurm_reconfigure_command, 1 << 20)
            self._marker.unlink(missing_ok=True)


class GraphEngine(Engine):
    """The `graph` engine, which returns the graph as Topograph's JSON and writes nothing."""

    writes = False

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return the JSON as the work's output."""
        instances = [
            {"id": host.instance, "network_layers": host.tiers or (), "labels": host.labels}
            for host in sorted(graph.hosts.values(), key=lambda host: host.instance)
        ]
        return Work(output=msgspec.json.encode({"instances": instances}).decode())
