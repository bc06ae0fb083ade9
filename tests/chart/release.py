"""The chart, installed with helm in a control plane that has none of the local stack's services."""

import dataclasses
import tempfile
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import yaml

from tests.chart.api import HOME, Api, Denied, wait
from tests.chart.gateway import egress_configuration, gateway
from tests.chart.helm import CHART, NAMESPACE, helm
from tests.chart.pods import Network, RunningPod
from tonnage.api import view
from tonnage.runtime.settings import Settings
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, card_id, simulated_node
from tonnage_cli.simulation.topology_model import simulated_model
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Child
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack, Status
from tonnage_cli.stack.ports import Ports

AGENT_NODE = "real-agent"
FABRIC_NODES = ["fabric-0", "fabric-1"]
COMPONENT = "app.kubernetes.io/component"
HOOKS = "handover", "uninstall"
REPLICAS = dict.fromkeys(("accounting", "admission", "refit", "scheduler", "topology", "view"), 2)
REPLICAS |= {"agent": 1, "credentials": 1, "nats": 3}


class Release:
    def __init__(self, stack, exits):
        self.stack, self.host = stack, stack.root / "host"
        self.pods = {}
        self.hooks_run = 0
        self._exits = exits
        self._ports = exits.enter_context(closing(Ports()))
        self._commands = CommandLines(stack, self._ports, Settings())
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

    def helm(self, *arguments, chart=CHART, **changes):
        return self.with_hooks(*arguments, "tonnage", chart, values=self.values | changes)

    def with_hooks(self, *arguments, values=None):
        """Runs helm, and meanwhile the pod of any hook that it waits for."""
        with futures.ThreadPoolExecutor() as pool:
            running = pool.submit(helm, *arguments, "--kubeconfig", self.stack.kubeconfig, values=values)
            while not futures.wait([running], 0.1).done:
                self.run_hooks()
            return running.result()

    def run_hooks(self):
        """Whether there was a pod to run."""
        pending = [
            pod for name in HOOKS for pod in self._pods_of(name, "&fieldSelector=status.phase=Pending")
        ]
        for pod in pending:
            RunningPod(pod, self.api, Network(self.api, self._ports, []), self.stack).run_to_completion()
            self.hooks_run += 1
        return bool(pending)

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
        # The others cannot start before it has made their Secrets.
        self._run(made["credentials"][0], self.network)
        self._until_ready("credentials")
        for pod in chosen:
            if pod is not made["credentials"][0]:
                self._run(pod, self.network)
        self._route_to("admission", self.network)
        for name in self.pods:
            self._until_ready(name)
        self._serve_view(self.network)
        self.stack.write_status(Status({}, {}))

    def replace(self, component, source=None):
        """Runs a pod of the Deployment's present template. Returns those that ran before, still running."""

        def current():
            path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/tonnage-{component}"
            wanted = self.api("GET", path)["spec"]["template"]
            for pod in self._pods_of(component):
                ours, theirs = pod["spec"]["containers"][0], wanted["spec"]["containers"][0]
                same = all(ours.get(key) == theirs.get(key) for key in ("args", "env"))
                if same and pod["metadata"].get("annotations") == wanted["metadata"]["annotations"]:
                    return pod
            return None

        pod, old = wait(current), self.pods.pop(component, [])
        # Its settings name these Services, whether or not anything runs behind them.
        others = [wait(partial(self._pods_of, name))[0] for name in ("nats", "refit")]
        network = Network(self.api, self._ports, [pod, *others])
        self._run(pod, network, source)
        self._until_ready(component)
        if component == "admission":
            self._route_to("admission", network)
        if component == "view":
            self._serve_view(network)
        return old

    def stop(self, component):
        for running in self.pods.pop(component, []):
            running.stop()

    def mount(self, *components):
        """Brings changed Secrets and ConfigMaps into the pods, which a kubelet does within about a minute."""
        for name in components or self.pods:
            for running in self.pods[name]:
                running.mount()

    def logs(self, component):
        return "".join(log.read_text() for log in self.stack.root.glob(f"logs/tonnage-{component}-*.log"))

    def _pods_of(self, component, query=""):
        return self.api("GET", f"{HOME}/pods?labelSelector={COMPONENT}={component}{query}")["items"]

    def _run(self, pod, network, source=None):
        running = RunningPod(pod, self.api, network, self.stack, source)
        self.pods.setdefault(pod["metadata"]["labels"][COMPONENT], []).append(running)
        self._exits.callback(running.stop)
        running.start()

    def view_answers(self):
        with suppress(Denied, ValueError):
            return self.api("GET", view.ROOT)
        return None

    def _route_to(self, component, network):
        address = self.api("GET", f"{HOME}/services/tonnage-{component}")["spec"]["clusterIP"]
        self._routes[f"{address}:443"] = network.resolve(f"tonnage-{component}", 443)

    def _serve_view(self, network):
        """The API server wants to see an endpoint, but dials only the Service, through the gateway."""
        self._route_to("view", network)
        service = self.api("GET", f"{HOME}/services/tonnage-view")["metadata"]
        owner = {"apiVersion": "v1", "kind": "Service", "name": service["name"], "uid": service["uid"]}
        labels = {"kubernetes.io/service-name": service["name"]}
        endpoints = {
            "metadata": {"generateName": "view-", "labels": labels, "ownerReferences": [owner]},
            "addressType": "IPv4",
            "ports": [{"name": "https", "port": 9443}],
            "endpoints": [{"addresses": ["192.0.2.2"]}],
        }
        self.api("POST", f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices", endpoints)
        wait(self.view_answers)

    def _until_ready(self, name):
        # The agent is ready only once a kubelet watches it.
        probe = "livenessProbe" if name == "agent" else "readinessProbe"
        try:
            wait(lambda: all(pod.passes(probe) for pod in self.pods[name]), 90)
        except AssertionError:
            raise AssertionError(f"{name} fails its {probe}: {self.logs(name)[-2000:]}") from None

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
def empty_cluster():
    # It holds sockets, whose paths must be short.
    with tempfile.TemporaryDirectory(prefix="chart-", dir="/tmp") as folder, ExitStack() as exits:
        stack = Stack(Path(folder))
        stack.reset()
        release = Release(stack, exits)
        release.start_control_plane()
        release.api("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        # No pod is admitted before its namespace has a service account.
        wait(lambda: release.api("GET", "/api/v1/namespaces/default/serviceaccounts")["items"])
        yield release


@contextmanager
def installed():
    with empty_cluster() as release:
        release.helm("install")
        release.add_nodes()
        release.start_pods()
        yield release
