"""The agent beside the real kubelet, with three cards that exist only in its inventory file."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager

import yaml

from tests.node.harness.image import IMAGE
from tests.node.harness.machine import NODE
from tests.support.release import released_source
from tests.support.waiting import until
from tonnage.model import keys
from tonnage_cli.cluster import administer, create, wait_for_namespace
from tonnage_cli.manifests import NAMESPACE, rbac
from tonnage_cli.simulation.nodes import card_id
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import PYTHON_ENVIRON
from tonnage_cli.stack.ports import LOOPBACK

_NOT_IN_THE_RELEASE = ("CGROUP_DIR", "CDI_SPEC_DIRS")
MEMORY = 16000
SLOTS = 10
# The kubelet prefers NUMA node 0, while it has a free slot.
NEAR_CARD = card_id(NODE, 0)
FAR_CARDS = (card_id(NODE, 1), card_id(NODE, 2))


def write_hook(hook):
    """Stand-ins for HAMi-core's files. Static busybox preloads nothing."""
    library = hook / "vgpu/libvgpu.so"
    library.parent.mkdir()
    library.write_text("a stand-in for HAMi-core\n")
    (hook / "vgpu/ld.so.preload").write_text(f"{library}\n")


def released_python_path():
    """The PYTHONPATH under which an agent is the released one."""
    return f"{released_source()}/services:{released_source()}/shared"


async def agent_token(stack):
    """Refit trusts only a token that is bound to a pod on the node, so an idle pod plays the agent's."""
    account = rbac.account_name("agent")
    spec = {
        "nodeName": NODE,
        "serviceAccountName": account,
        "hostNetwork": True,
        "containers": [{"name": "idle", "image": IMAGE}],
    }
    identity = {"apiVersion": "v1", "kind": "Pod"}
    async with administer(stack.kubeconfig) as kube:
        await wait_for_namespace(kube, NAMESPACE)
        metadata = {"name": "agent", "namespace": NAMESPACE}
        pod = await create(kube, identity | {"metadata": metadata, "spec": spec})
        request = {"spec": {"boundObjectRef": identity | {"name": "agent", "uid": pod["metadata"]["uid"]}}}
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return (await kube.post(path, request, dict))["status"]["token"]


class Agent:
    def __init__(self, stack, machine, ports, hook, token):
        self._stack = stack
        # Each start takes the other port, so that two agents can overlap.
        self._ports = [ports["agent"], ports["next-agent"]]
        inventory, token_file = machine.root / "cards.yaml", machine.root / "token"
        cards = [
            {"id": card, "memory": MEMORY, "numa": int(card in FAR_CARDS)} for card in (NEAR_CARD, *FAR_CARDS)
        ]
        inventory.write_text(yaml.safe_dump({"cards": cards}))
        token_file.write_text(token)
        self._settings = {
            "NODE_NAME": NODE,
            "PLUGIN_DIR": machine.plugin_dir,
            "CGROUP_DIR": machine.cgroup_dir,
            "HOOK_PATH": hook,
            "LOCK_DIR": hook / "locks",
            "RESCAN_SECONDS": 0.3,  # It also paces the sweep of cache folders.
            "INVENTORY_FILE": inventory,
            "ENABLE_NUMA_TOPOLOGY": True,
            "CDI_SPEC_DIRS": machine.root / "run/cdi",
            "REFIT_URL": stack.status().urls["refit"],
            "REFIT_CA_FILE": stack.ca_file,
            "REFIT_TOKEN_FILE": token_file,
        }
        # The pod's token, so that the admission policy on it applies to every write.
        config = yaml.safe_load(stack.kubeconfig_of("agent").read_text())
        config["users"][0]["user"] = {"token": token}
        self._kubeconfig = machine.root / "agent.kubeconfig"
        self._kubeconfig.write_text(yaml.safe_dump(config))
        self.start()

    def start(self, source=None, **changes):
        """Starts an agent, which `child` then names. The one before it is left running, if it is."""
        self._ports.reverse()
        address = f"{LOOPBACK}:{self._ports[0]}"
        settings = self._settings | {"LISTEN": address} | changes
        if source:
            settings = {key: value for key, value in settings.items() if key not in _NOT_IN_THE_RELEASE}
        environ = PYTHON_ENVIRON | {f"TONNAGE_AGENT__{key}": str(value) for key, value in settings.items()}
        environ["TONNAGE_KUBE_CLIENT__KUBECONFIG"] = str(self._kubeconfig)
        if source:
            environ["PYTHONPATH"] = source
        command = [sys.executable, "-m", "tonnage_cli", "run", "agent"]
        program = Program("agent", command, environ, f"http://{address}/readyz", grace_seconds=30)
        self.child = Child(self._stack, program)

    async def restart(self, source=None, **changes):
        """As a DaemonSet does without surge."""
        await asyncio.to_thread(self.child.stop)
        self.start(source, **changes)

    async def surge(self):
        """As a DaemonSet does with surge: the old agent is stopped once the new one is ready."""
        old = self.child
        self.start()
        try:
            await until(self.child.ready)
        finally:
            await asyncio.to_thread(old.stop)

    def kill(self):
        self.child.process.kill()
        self.child.process.wait()

    def logged(self, text):
        """How often any agent has."""
        return self._stack.log("agent").read_text().count(text)

    @asynccontextmanager
    async def changed(self, **settings):
        """While it lasts, the agent runs with these settings."""
        await self.restart(**settings)
        try:
            yield
        finally:
            await self.restart()
            await until(self.child.ready)

    @asynccontextmanager
    async def stalled(self, world):
        """As if it had confirmed each lock and then hung. The kubelet's next call waits for it."""

        async def confirm_locks():
            while True:
                node = await world.kube.get(f"/api/v1/nodes/{NODE}", dict)
                stamp = node["metadata"]["annotations"].get(keys.LOCK_STAMP)
                await world.annotate_node(NODE, {keys.LOCK_CONFIRMED: stamp})
                await asyncio.sleep(0.05)

        os.kill(self.child.process.pid, signal.SIGSTOP)
        confirming = asyncio.create_task(confirm_locks())
        try:
            yield
        finally:
            confirming.cancel()
            os.kill(self.child.process.pid, signal.SIGCONT)
