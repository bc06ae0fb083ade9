"""The agent beside the real kubelet, with three cards that exist only in its inventory file."""

import os
import signal
import sys
from contextlib import asynccontextmanager, contextmanager

import yaml

from tests.node.harness.image import IMAGE
from tests.node.harness.machine import NODE
from tests.support.waiting import until
from tonnage_cli.cluster import administer, create
from tonnage_cli.manifests import NAMESPACE, rbac
from tonnage_cli.simulation.nodes import card_id
from tonnage_cli.stack.bootstrap import wait_for_namespace
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.commands import PYTHON_ENVIRON
from tonnage_cli.stack.ports import LOOPBACK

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
        self._readyz = f"{ports.url('agent')}/readyz"
        inventory, token_file = machine.root / "cards.yaml", machine.root / "token"
        cards = [
            {"id": card, "memory": MEMORY, "numa": int(card in FAR_CARDS)} for card in (NEAR_CARD, *FAR_CARDS)
        ]
        inventory.write_text(yaml.safe_dump({"cards": cards}))
        token_file.write_text(token)
        self._settings = {
            "NODE_NAME": NODE,
            "LISTEN": f"{LOOPBACK}:{ports['agent']}",
            "PLUGIN_DIR": machine.plugin_dir,
            "CGROUP_DIR": machine.cgroup_dir,
            "HOOK_PATH": hook,
            "LOCK_DIR": hook / "locks",
            "RESCAN_SECONDS": 0.3,  # It also paces the sweep of cache folders.
            "INVENTORY_FILE": inventory,
            "REFIT_URL": stack.status().urls["refit"],
            "REFIT_CA_FILE": stack.ca_file,
            "REFIT_TOKEN_FILE": token_file,
        }
        # The pod's token, so that the admission policy on it applies to every write.
        config = yaml.safe_load(stack.kubeconfig_of("agent").read_text())
        config["users"][0]["user"] = {"token": token}
        self._kubeconfig = machine.root / "agent.kubeconfig"
        self._kubeconfig.write_text(yaml.safe_dump(config))
        self._start()

    def _start(self, **changes):
        environ = {f"TONNAGE_AGENT__{key}": str(value) for key, value in (self._settings | changes).items()}
        environ["TONNAGE_KUBE_CLIENT__KUBECONFIG"] = str(self._kubeconfig)
        command = [sys.executable, "-m", "tonnage_cli", "run", "agent"]
        self.child = Child(self._stack, Program("agent", command, PYTHON_ENVIRON | environ, self._readyz))

    @asynccontextmanager
    async def changed(self, **settings):
        """While it lasts, the agent runs with these settings."""
        self.child.stop()
        self._start(**settings)
        try:
            yield
        finally:
            self.child.stop()
            self._start()
            await until(self.child.ready)

    @contextmanager
    def paused(self):
        """The kubelet's next call waits, and with it the admission of every later pod."""
        os.kill(self.child.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.child.process.pid, signal.SIGCONT)
