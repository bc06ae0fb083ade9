"""The files of `tonnage simulate`."""

from pathlib import Path

from tests.builders import VENDORS, card, gpu, node_json, pod_json
from tests.fuzz.target import as_text, target
from tests.fuzz.targets.configuration import YAML
from tonnage.runtime.settings import Settings
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.nodes import read_nodes
from tonnage_simulate.pods import read_workload
from tonnage_simulate.replay import replay
from tonnage_simulate.scenario import Scenario

NODES = "sn,cpu_milli,memory_mib,gpu,model,gpu_memory_mib\nn1,8000,4096,2,A10,24000\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\na,1000,1,1,500,A10\nb,1,1,0,0,\nc,1,1,2,1000,\n"
STOCK = "kind: Node\nmetadata: {name: n, labels: {nvidia.com/gpu.memory: '9000'}}\n"
STOCK += "status: {allocatable: {nvidia.com/gpu: '2', cpu: 4}}\n"
WORDS = f'sep=; ; " total items List PodList {YAML}'


def check(nodes, pods):
    cluster = read_nodes(File(Path("nodes"), nodes), VENDORS)
    cards = [each for node in cluster for each in node.cards]
    workload = read_workload(File(Path("pods"), pods), Settings(), VENDORS, cards)
    scenario = Scenario(Settings(), cluster, workload.policies, workload.residents, workload.arrivals, 1)
    assert 0 <= replay(scenario, "tight", steer=True, advance=lambda: None).allocated_percent <= 100


@target(NODES, STOCK, node_json(card("a")) | {"kind": "Node"}, words=WORDS, refusal=InputError)
def simulated_nodes(data):
    check(as_text(data), PODS.replace("A10", ""))


@target(PODS, {"kind": "PodList", "items": [pod_json(gpu(3000))]}, words=WORDS, refusal=InputError)
def simulated_pods(data):
    check(NODES, as_text(data))
