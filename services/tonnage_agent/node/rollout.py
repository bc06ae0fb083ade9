"""Lets one agent replace another on a node, and stop, without failing a pod.

In a rollout that surges, two agents run on the node. Only one of them may talk to the kubelet: before
Kubernetes 1.37, the end of either's connection makes the kubelet drop the one that registered last. They
would also undo each other's files. So the new agent stands by until the old one has gone.
"""

import asyncio
import fcntl
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import structlog

from tonnage.runtime.agent_settings import AGENT_STOP_SECONDS
from tonnage.runtime.errors import SettingsError
from tonnage_agent.kubelet.plugin import Plugin
from tonnage_agent.node.binding_gate import BindingGate

log = structlog.get_logger()

# The socket of the last release's agent, which neither locks the folder nor pauses the node when it stops.
# Without this, an upgrade from that release would fail pods.
_NON_PAUSING_AGENT_SOCKET = "tonnage-nvidia.sock"
_POLL_SECONDS = 0.05
# The kubelet closes the connection as soon as its watch ends, so it must have read the last reply by then.
_LAST_REPLY_SECONDS = 0.25


class RolloutCoordinator:
    """Holds this agent back until it is the only one on its node, and drains it before it stops."""

    def __init__(self, plugin_dir: Path, gate: BindingGate, plugin: Plugin) -> None:
        self._folder = plugin_dir.absolute()
        self._gate = gate
        self._plugin = plugin
        # True while another agent serves the node.
        self.standing_by = False
        self._old_agent_cannot_pause = False

    def waiting_for(self) -> str | None:
        """Return why an agent that stands by must not report ready yet, or None.

        Kubernetes stops the old agent as soon as this one is ready.
        """
        if self._old_agent_cannot_pause and not self._gate.paused:
            return "the node's lock, to pause binding before the old agent stops"
        return None

    @asynccontextmanager
    async def as_only_agent(self, ready_to_serve: Callable[[], bool]) -> AsyncIterator[None]:
        """Wait until no other agent serves the node, and keep later ones waiting until the block ends."""
        try:
            folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise SettingsError(f"agent.pluginDir cannot be opened: {error}") from error
        try:
            while (cannot_pause := _listening(self._folder / _NON_PAUSING_AGENT_SOCKET)) or not _try_lock(
                folder
            ):
                if not self.standing_by:
                    log.info("another agent serves the node, so this one stands by")
                self.standing_by, self._old_agent_cannot_pause = True, cannot_pause
                self._gate.pause_wanted = cannot_pause and ready_to_serve()
                await asyncio.sleep(_POLL_SECONDS)
            self.standing_by = self._gate.pause_wanted = False
            yield
        finally:
            os.close(folder)

    async def drain(self) -> None:
        """Pause binding to the node, and return once any pod that was on its way has been served."""
        self._gate.pause_wanted = True
        log.info("stopping once no pod is on its way")
        clock = asyncio.get_running_loop().time
        deadline = clock() + AGENT_STOP_SECONDS
        # With no kubelet there is nobody to serve, and no lock has been confirmed since it went.
        while self._plugin.watchers:
            if self._gate.paused and not self._plugin.calls:
                await asyncio.sleep(_LAST_REPLY_SECONDS)
                return
            if clock() >= deadline:
                log.warning("stopping although the node could not be paused", seconds=AGENT_STOP_SECONDS)
                return
            await asyncio.sleep(_POLL_SECONDS)


def _try_lock(folder: int) -> bool:
    """Lock the plugin folder, and return whether that worked.

    The kernel releases the lock when its process ends, however that happens.
    """
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _listening(path: Path) -> bool:
    if not path.exists():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:
            return True  # The listener's queue of connections is full.
        except OSError:
            return False
    return True
