"""The chart, installed with helm in a control plane that has none of the local stack's services."""

import dataclasses
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import yaml

from tests.chart.api import HOME, Api, wait
from tests.chart.gateway import egress_configuration, gateway
from tests.chart.helm import CHART, NAMESPACE, helm
from tests.chart.pods import Network, RunningPod
from tonnage.runtime.settings import Settings
from tonnage_cli.simulation.fabric import simulated_model
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, card_id, simulated_node
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Child
from tonnage_cli.stack.commands import Commands
from tonnage_cli.stack.layout import Stack, Status
from tonnage_cli.stack.ports import Ports

AGENT_NODE = "real-agent"
FABRIC_NODES = ["fabric-0", "fabric-1"]
COMPONENT = "app.kubernetes.io/component"
REPLICAS = {"accounting": 2, "admission": 2, "agent": 1, "nats": 3, "refit": 2, "scheduler": 2, "topology": 2}


class Release:
    def __init__(self, stack, exits):
        self.stack, self.host = stack, stack.root / "host"
        self.pods = {}
        self._exits = exits
        self._ports = exits.enter_context(closing(Ports()))
        self._commands = Commands(stack, self._ports, Settings())
        self._routes = exits.enter_context(gateway(stack.root / "gateway"))

    @property
    def values(self):
        agent = {
            "pluginDir": "plugins",
            "cgroupDir": "cgroups",
            "hookPath": "local",
            "lockDir": "locks",
            "inventoryFile": "cards.yaml",
        }
        return {
            "settings": {
                "admission": {"overQuota": "wait"},
                "topology": {"provider": "test", "providerParams": {"modelFileName": "lab.yaml"}},
                "agent": {key: str(self.host / name) for key, name in agent.items()}
                | {"enableNumaTopology": True, "cdiSpecDirs": [str(self.host / "cdi")]},
            },
            "agent": {"hamiCore": {"path": str(self.host / "image")}},
            "topology": {"models": {"lab.yaml": simulated_model(FABRIC_NODES)}},
            "nats": {"replicas": 3},
            "access": {"readers": [{"kind": "User", "name": "ada"}]},
        }

    def helm(self, *arguments, **changes):
        flags = "--kubeconfig", self.stack.kubeconfig
        return helm(*arguments, "tonnage", CHART, *flags, values=self.values | changes)

    def pod(self, component):
        return self.pods[component][0]

    def start_control_plane(self):
        stack, commands = self.stack, self._commands
        credentials.write_keys(stack)
        credentials.write_users(stack, commands.api_url)
        (egress := stack.state / "egress.yaml").write_text(
            yaml.safe_dump(egress_configuration(stack.root / "gateway"))
        )
        server = commands.kube_apiserver()
        server = dataclasses.replace(
            server, command=[*server.command, f"--egress-selector-config-file={egress}"]
        )
        for program in (commands.etcd(), server, commands.kube_controller_manager()):
            self._start(program)
        token = yaml.safe_load(stack.kubeconfig.read_text())["users"][0]["user"]["token"]
        self.api = Api(commands.api_url, stack.ca_file, token)

    def add_nodes(self):
        """The stand-in kubelets act under the account of HAMi's plugin, as before a switch-over."""
        plugin = self.api.new_account("hami-device-plugin", "kube-system")
        plugin.write_kubeconfig(self.stack.kubeconfig_of("kubelet"))
        self._start(self._commands.kubelet())
        for name in (AGENT_NODE, *FABRIC_NODES):
            node = simulated_node(name)
            node["metadata"]["annotations"] = {}
            node["metadata"]["labels"] |= {
                SIMULATED_LABEL: "false",
                "gpu": "on" if name == AGENT_NODE else "off",
            }
            self.api("POST", "/api/v1/nodes", node)
        (self.host / "image").mkdir(parents=True)
        (self.host / "image" / "libvgpu.so.v2.10.0").write_text("HAMi-core")
        cards = [{"id": card_id(AGENT_NODE, numa), "memory": 16000, "numa": numa} for numa in (0, 1)]
        (self.host / "cards.yaml").write_text(yaml.safe_dump({"cards": cards}))

    def start_pods(self):
        """All NATS servers, and one pod of each service. The controllers made them with the webhook down."""
        made = wait(self._all_pods)
        chosen = [pod for name, pods in made.items() for pod in (pods if name == "nats" else pods[:1])]
        agent = made["agent"][0]
        agent["spec"]["nodeName"] = AGENT_NODE
        binding = {"metadata": {"name": agent["metadata"]["name"]}, "target": {"name": AGENT_NODE}}
        self.api("POST", f"{HOME}/bindings", binding)
        self.network = Network(self.api, self._ports, chosen)
        for pod in chosen:
            running = RunningPod(pod, self.api, self.network, self.stack)
            self.pods.setdefault(pod["metadata"]["labels"][COMPONENT], []).append(running)
            self._exits.callback(running.stop)
            running.start()
        address = self.api("GET", f"{HOME}/services/tonnage-admission")["spec"]["clusterIP"]
        self._routes[f"{address}:443"] = self.network.resolve("tonnage-admission", 443)
        for name, pods in self.pods.items():
            # The agent is ready only once a kubelet watches it.
            probe = "livenessProbe" if name == "agent" else "readinessProbe"
            try:
                wait(lambda pods=pods, probe=probe: all(pod.passes(probe) for pod in pods), 90)
            except AssertionError:
                raise AssertionError(f"{name} fails its {probe}: {self.logs(name)[-2000:]}") from None
        self.stack.publish(Status({}, {}))

    def logs(self, component):
        return "".join(log.read_text() for log in self.stack.root.glob(f"logs/tonnage-{component}-*.log"))

    def _all_pods(self):
        found = {}
        for pod in self.api("GET", f"{HOME}/pods")["items"]:
            found.setdefault(pod["metadata"]["labels"][COMPONENT], []).append(pod)
        return {name: len(pods) for name, pods in found.items()} == REPLICAS and found

    def _start(self, program):
        child = Child(self.stack, program)
        self._exits.callback(child.stop)
        wait(child.ready)


@contextmanager
def installed():
    # It holds sockets, whose paths must be short.
    with tempfile.TemporaryDirectory(prefix="chart-", dir="/tmp") as folder, ExitStack() as exits:
        stack = Stack(Path(folder))
        stack.reset()
        release = Release(stack, exits)
        release.start_control_plane()
        release.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        release.helm("install")
        release.add_nodes()
        release.start_pods()
        yield release
