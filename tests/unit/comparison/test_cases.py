from collections import Counter

from tests.comparison.cases.manifests import manifest_cases
from tests.comparison.cases.seeded import random_case
from tests.comparison.pods import asks
from tests.comparison.vendors import BACKENDS

MANIFESTS = """
kind: PersistentVolumeClaim
spec: {accessModes: [ReadWriteOnce]}
---
kind: CronJob
spec:
  jobTemplate:
    spec:
      template:
        metadata: {annotations: {hygon.com/use-gpuuuid: DCU-7}}
        spec:
          containers: [{name: app, resources: {limits: {hygon.com/dcunum: 1, hygon.com/dcumem: 2k}}}]
---
"""


def test_a_seed_replays_its_case():
    assert random_case(7) == random_case(7)
    assert random_case(7).pods != random_case(8).pods


def test_the_seeds_cover_every_backend_and_favour_nvidia():
    backends = Counter(random_case(seed).backend for seed in range(300))
    assert backends.keys() == BACKENDS.keys()
    assert len(backends) == 16
    assert 100 < backends["nvidia"] < 140


def test_a_pod_template_gets_a_cluster_with_the_cards_that_it_names(tmp_path):
    (tmp_path / "job.yaml").write_text(MANIFESTS)
    (case,) = manifest_cases(tmp_path)
    assert (case.name, case.backend) == ("job.yaml#1", "hygon")
    assert case.nodes[0].card("DCU-7").vendor == "DCU"
    assert [(ask.count, ask.memory) for ask in asks(case.pods[0])] == [(1, 2000)]
