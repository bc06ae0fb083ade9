"""The files of `tonnage simulate`."""

from functools import partial
from math import inf
from pathlib import Path

from tests.builders import VENDORS, card, gpu, node_json, pod_json
from tests.fuzz.target import as_text, target
from tests.fuzz.targets.configuration import YAML
from tonnage.runtime.settings import Settings
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.fleet import Fleet
from tonnage_simulate.history.jobs import read_jobs
from tonnage_simulate.history.report import replay_history
from tonnage_simulate.history.selection import choose_jobs
from tonnage_simulate.history.tenants import read_queues, read_sizes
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


JOBS = "timestamp,duration,num_gpus,cluster\n2017-10-09 07:01:55,660.0,3,a\n10/13/2017 7:02 AM,66,2,b\n"
JOBS += "2017-10-09 07:02:00,90,1,b\n2017-10-09 07:03:00,90,2,b\n"
SIZES = "vc,node num\na,1\nb,3.0\n"
QUEUES = (
    "kind: Queue\nmetadata: {name: a}\nspec: {namespaces: [a], cards: [{model: T4, guarantee: 1}]}\n---\n"
)
QUEUES += "kind: Queue\nmetadata: {name: b}\nspec: {namespaceSelector: {}, weight: 2, minRuntimeSeconds: 9}\n"
HISTORY_WORDS = f"{WORDS} PM Oct +02:00 1,000 6.21E+12 limit reserved parent maxCardsPerPod Namespace"
FLEET = Fleet(2, 2)


def check_history(written, read_tenants):
    jobs = read_jobs(File(Path("jobs"), written))
    history = choose_jobs(jobs, read_tenants({job.tenant for job in jobs}), FLEET)
    report = replay_history(history, Settings(), "fair")
    assert report.jobs == sum(each.jobs for each in report.tenants)
    assert 0 <= report.mean_wait_seconds < inf
    assert all(0 <= in_use <= FLEET.gpus for in_use, _ in report.curve)


@target(JOBS, words=HISTORY_WORDS, refusal=InputError)
def simulated_jobs(data):
    check_history(as_text(data), partial(read_sizes, File(Path("tenants"), SIZES), FLEET))


@target(SIZES, words=HISTORY_WORDS, refusal=InputError)
def simulated_tenants(data):
    check_history(JOBS, partial(read_sizes, File(Path("tenants"), as_text(data)), FLEET))


@target(QUEUES, words=HISTORY_WORDS, refusal=InputError)
def simulated_queues(data):
    check_history(JOBS, partial(read_queues, File(Path("queues"), as_text(data))))
