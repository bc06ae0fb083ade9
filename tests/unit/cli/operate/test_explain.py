"""`tonnage explain`."""

import msgspec
import pytest

from tests.builders import card, gpu, node_json, pod_json
from tests.support.filled_ledger import (
    explainer,
    ledger_of,
    tenant,
)
from tonnage.api.explain import JudgedPod
from tonnage.inquiry.asking import explain_pod
from tonnage.inquiry.workload_pods import kind_named
from tonnage.model.reasons import Reason
from tonnage.views.explanation_text import MEANINGS

NODES = [node_json(card(f"{name}-0"), name=name) for name in ("n1", "n2", "n3")]
TENANTS = [
    tenant("a", "n1-0", 9000),
    tenant("b", "n1-0", 1000),
    tenant("c", "n2-0", 12000, node="n2"),
    tenant("d", "n3-0", 1000, 90, node="n3"),
]


def judged(pod, message=""):
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
    return msgspec.convert(pod, JudgedPod)


async def test_the_command_asks_until_it_meets_the_replica_with_the_offer(monkeypatch):
    ledger, pod = ledger_of(NODES, TENANTS), judged(pod_json(gpu(7000)))
    standby, active = explainer(ledger), explainer(ledger, {"p": ["n1"]})
    replicas = [standby, standby, active]

    def call(client, subject, request, reply, seconds):
        return (replicas.pop(0) if replicas else standby).answer(request)

    monkeypatch.setattr("tonnage.bus.rpc.call", call)

    answers = [await explain_pod(None, pod) for _ in range(2)]
    assert [(answer.state, answer.offered) for answer in answers] == [("refused", 1), ("fits", None)]


def test_every_reason_has_a_meaning():
    assert set(MEANINGS) == set(Reason)


@pytest.mark.parametrize(
    ("word", "kind"),
    [("deploy", "deployment"), ("jobs", "job"), ("Job.batch", "job"), ("sts", "statefulset"), ("ml", "")],
)
def test_a_kind_is_named_as_for_kubectl(word, kind):
    assert kind_named(word) == kind
