"""Writes the agent's report on its Node, and moves an agent that lacks NVML to a runtime that has it."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Literal

import structlog

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, connect_as_configured, node_path
from tonnage.model import agent_report
from tonnage.model.agent_report import OPERATOR_RUNTIME_CLASS, RUNTIME_CLASS_LABEL, AgentReport
from tonnage.model.objects import KubeObject
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import KubeClientSettings
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.container.device_injection import MOUNTED_LIST, DeviceInjector
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.errors import NvmlMissing

log = structlog.get_logger()

_OPERATOR_CLASS_PATH = f"/apis/node.k8s.io/v1/runtimeclasses/{OPERATOR_RUNTIME_CLASS}"
_FAILED_START_SECONDS = 10
# The report rarely changes, so the node is read only this often to see that nobody has removed it.
_RECHECK_SECONDS = 600
_STATUS = Path("/proc/self/status")
_CAP_SYS_ADMIN = 21


class NodeReporter:
    """Keeps the node's `AgentReport` up to date, for `tonnage doctor`."""

    def __init__(
        self,
        settings: AgentSettings,
        inventory: CardInventory,
        injector: DeviceInjector,
        hami_core: HamiCore,
    ) -> None:
        self._settings = settings
        self._inventory = inventory
        self._injector = injector
        self._hami_core = hami_core
        self._node = node_path(settings.node_name)

    async def start_inventory(self, client: KubeClientSettings) -> None:
        """Make the first scan. If it fails, say why on the Node and then raise `SettingsError`."""
        try:
            await self._inventory.start()
        except SettingsError as error:
            problem = str(error)
            # The scan's failure is the one to tell, also where the API server is out of reach.
            with suppress(KubeError, SettingsError, OSError):
                async with (
                    asyncio.timeout(_FAILED_START_SECONDS),
                    connect_as_configured(client, qps=5, burst=5) as kube,
                ):
                    problem, labels = await self._diagnose(kube, error)
                    report = await asyncio.to_thread(self._report, problem, scanned=False)
                    await self._write(kube, report, labels)
            raise SettingsError(problem) from error

    async def run(self, kube: Kube) -> None:
        """Write the report whenever it changes, until cancelled."""
        clock = asyncio.get_running_loop().time
        written, due = None, 0.0
        while True:
            waiting_for = self._inventory.waiting_for()
            problem = f"the agent is waiting for {waiting_for}" if waiting_for else ""
            report = await asyncio.to_thread(self._report, problem, scanned=True)
            if report != written or clock() >= due:
                try:
                    await self._write(kube, report, {})
                    written, due = report, clock() + _RECHECK_SECONDS
                except KubeError as error:
                    log.warning("cannot write the agent's report", error=str(error))
            await asyncio.sleep(self._settings.rescan_seconds)

    async def _diagnose(self, kube: Kube, error: SettingsError) -> tuple[str, dict[str, str | None]]:
        """Return the problem to report, and the change to the node's labels that may mend it.

        Under the GPU Operator in CDI mode, only a pod of the Operator's RuntimeClass is given NVML. The chart
        cannot know which nodes those are. So it has a second DaemonSet, of that class, for labelled nodes.
        """
        if not self._settings.move_to_operator_runtime:
            return str(error), {}
        lacks_nvml = isinstance(error.__cause__, NvmlMissing)
        if not await asyncio.to_thread(self._injector.operator_uses_cdi):
            # With a driver and no spec, the Operator has left CDI mode. With neither, the node is booting.
            return str(error), {} if lacks_nvml else {RUNTIME_CLASS_LABEL: None}
        if not lacks_nvml or self._settings.runtime_class_name:
            return str(error), {}
        try:
            await kube.get(_OPERATOR_CLASS_PATH, KubeObject, accept=METADATA)
        except Absent:
            return (
                f"the agent's container has no NVML, and the GPU Operator made no RuntimeClass "
                f"{OPERATOR_RUNTIME_CLASS}; set the chart's agent.runtimeClassName to the one that it made, "
                "or for its NRI mode see charts/tonnage/examples/gpu-operator.yaml"
            ), {}
        return (
            f"the GPU Operator gives NVML only to pods of the RuntimeClass {OPERATOR_RUNTIME_CLASS}, so this "
            "agent is handing the node to the DaemonSet tonnage-agent-nvidia"
        ), {RUNTIME_CLASS_LABEL: OPERATOR_RUNTIME_CLASS}

    async def _write(self, kube: Kube, report: AgentReport, labels: dict[str, str | None]) -> None:
        node = (await kube.get(self._node, KubeObject, accept=METADATA)).metadata
        text = agent_report.write_report(report)
        relabel = any(node.labels.get(key) != value for key, value in labels.items())
        if relabel or node.annotations.get(agent_report.KEY) != text:
            change = {"annotations": {agent_report.KEY: text}, "labels": labels}
            await kube.patch(self._node, {"metadata": change}, KubeObject, accept=METADATA)

    def _report(self, problem: str, *, scanned: bool) -> AgentReport:
        settings, strategy = self._settings, self._injector.strategy
        return AgentReport(
            device_list=strategy,
            device_specs=settings.pass_device_specs and strategy != "cdi",
            hami_core=self._hami_core_state(),
            runtime_class=settings.runtime_class_name,
            variable_picks_cards=True if scanned and self._given_cards_by_variable() else None,
            problem=problem,
        )

    def _hami_core_state(self) -> Literal["installed", "missing", "off"]:
        if self._settings.enforcement == "none":
            return "off"
        return "missing" if self._hami_core.problem() else "installed"

    def _given_cards_by_variable(self) -> bool:
        """Return whether the agent can only have got its cards by NVIDIA_VISIBLE_DEVICES."""
        # Under the default runtime in CDI mode, the Operator's NRI plugin may have added them.
        by_nri = self._injector.strategy == "cdi" and not self._settings.runtime_class_name
        return not (self._settings.inventory_file or by_nri or Path(MOUNTED_LIST).exists() or _privileged())


def _privileged() -> bool:
    """Return whether the agent is privileged as NVIDIA's runtime judges it: by CAP_SYS_ADMIN.

    The runtime looks in the bounding set.
    """
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith("CapBnd:"))
    return bool(int(line.split()[1], 16) >> _CAP_SYS_ADMIN & 1)
