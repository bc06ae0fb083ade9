"""What the ledger knows of each node's CPU and memory, and of the recent workload."""

from random import Random

import msgspec
import pytest

from tests.builders import ALLOCATED, NODE_POLICY, card, gpu, node_json, pod_json
from tests.support.ledger_driver import Driver, running
from tonnage.accounts.changes import SAMPLE_SIZE
from tonnage.api.accounting import Reserve
from tonnage.ledger.observations import Gone, Relisted, RestoreHolds, TakeoverPage
from tonnage.model.host import HostResources, pod_host_requests
from tonnage.model.objects import Node, Pod, PodSpec
from tonnage.model.policy import Policy


def app(cpu, memory="0", base=None, **more):
    made = base or {"name": "app", "resources": {}}
    return made | {"resources": made["resources"] | {"requests": {"cpu": cpu, "memory": memory}}} | more


def pod(*apps, **fields):
    return msgspec.convert(pod_json(*apps, **fields), Pod)


def with_cpus(*cards, name="n1"):
    made = node_json(*cards, name=name)
    made["status"]["allocatable"] |= {"cpu": "8", "memory": "16Gi"}
    return msgspec.convert(made, Node)


@pytest.fixture
def ledger(ledger):
    ledger.see(with_cpus(card("GPU-a")))
    return ledger


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [app("500m", "1Gi"), app("1.5", "1M")]}, HostResources(2000, 1025)),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, HostResources(2000, 0)),
        ({"containers": [app("1", "2Gi")], "initContainers": [app("4", "1Gi")]}, HostResources(4000, 2048)),
        (
            {"containers": [app("1")], "initContainers": [app("2", restartPolicy="Always"), app("2")]},
            HostResources(4000),
        ),
        (
            {"containers": [app("1")], "initContainers": [app("2"), app("2", restartPolicy="Always")]},
            HostResources(3000),
        ),
        (
            {"containers": [app("1", "1Gi")], "resources": {"requests": {"cpu": "3"}}},
            HostResources(3000, 1024),
        ),
        ({"containers": [app("1")], "overhead": {"cpu": "250m"}}, HostResources(1250)),
        ({"containers": [app("lots", "1Gi"), app("-1"), app("1e99")]}, HostResources(2**31, 1024)),
    ],
)
def test_a_pod_requests_what_kube_scheduler_counts(spec, expected):
    assert pod_host_requests(msgspec.convert(spec, PodSpec)) == expected


@pytest.mark.parametrize(
    "leave",
    [
        Gone(pod(name="web")),
        Relisted(Pod, [], 9),
        Relisted(Pod, [pod(app("3"), name="web", node="n1", status={"phase": "Succeeded"})], 9),
    ],
)
def test_a_pod_without_cards_counts_while_it_is_on_the_node(ledger, leave):
    ledger.see(pod(app("1", "1Gi"), name="web"))
    assert ledger.accounts.free_host("n1") == HostResources(8000, 16384)

    ledger.see(pod(app("1", "1Gi"), name="web", node="n1"), pod(app("3", "1Gi"), name="web", node="n1"))
    assert ledger.accounts.free_host("n1") == HostResources(5000, 15360)

    ledger.apply(leave)
    assert ledger.accounts.free_host("n1") == HostResources(8000, 16384)


def test_a_node_without_cards_is_not_journalled_until_it_has_some(ledger):
    ledger.see(with_cpus(name="cpu"), pod(app("3"), node="cpu"))
    assert (ledger.last.changes, ledger.accounts.free_host("cpu")) == ([], None)

    ledger.see(with_cpus(card("GPU-z"), name="cpu"))
    assert ledger.accounts.free_host("cpu") == HostResources(5000, 16384)

    ledger.apply(Gone(with_cpus(name="cpu")))
    assert "cpu" not in ledger.accounts.spare


def test_a_tight_pod_counts_from_its_hold_and_only_once(ledger):
    wanted = app("2", base=gpu(4000))
    demand = ledger.ledger._state.vendors.demand(pod(wanted, annotations={NODE_POLICY: "tight"}), Policy())

    ledger.apply(Reserve("p", "ml", "p", "n1", demand))
    assert ledger.accounts.free_host("n1").cpu == 6000

    ledger.see(pod(wanted, node="n1", version=2, annotations={ALLOCATED: "GPU-a,NVIDIA,4000,0:;"}))
    assert ledger.accounts.free_host("n1").cpu == 6000

    ledger.apply(Gone(pod()))
    assert ledger.accounts.free_host("n1").cpu == 8000


def test_the_sample_follows_the_newest_pods_in_whatever_order_they_are_listed():
    pods = [pod(gpu(1000 if n < 500 else 2000), name=f"p{n}", version=n + 1) for n in range(3000)]
    watched, listed = Driver(), Driver()

    watched.see(*pods)
    listed.see(*Random(1).sample(pods, len(pods)))

    assert listed.accounts.sample == watched.accounts.sample
    assert [shape.ask.memory for shape in watched.accounts.sample.values()] == [2000] * SAMPLE_SIZE


def test_a_takeover_leaves_the_sample_that_seeing_each_pod_would():
    pods = [running(None, gpu(1000 + n), name=f"p{n}", node="", version=1 + n * 7 % 600) for n in range(600)]
    seen, loaded = Driver(), Driver()

    seen.see(*pods)
    loaded.apply(TakeoverPage(pods))
    loaded.apply(RestoreHolds(60, 30))

    assert loaded.accounts.sample == seen.accounts.sample != {}
