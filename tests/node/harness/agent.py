"""The agent beside the real kubelet, with three cards that exist only in its inventory file."""

import sys

import yaml

from tests.node.harness.image import IMAGE
from tests.node.harness.machine import NODE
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


def start_agent(stack, machine, ports, hook, token):
    inventory, token_file = machine.root / "cards.yaml", machine.root / "token"
    cards = [
        {"id": card, "memory": MEMORY, "numa": int(card in FAR_CARDS)} for card in (NEAR_CARD, *FAR_CARDS)
    ]
    inventory.write_text(yaml.safe_dump({"cards": cards}))
    token_file.write_text(token)
    settings = {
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
    environ = {f"TONNAGE_AGENT__{key}": str(value) for key, value in settings.items()}
    environ["TONNAGE_KUBE_CLIENT__KUBECONFIG"] = str(stack.kubeconfig_of("agent"))
    command = [sys.executable, "-m", "tonnage_cli", "run", "agent"]
    return Child(stack, Program("agent", command, PYTHON_ENVIRON | environ, f"{ports.url('agent')}/readyz"))
