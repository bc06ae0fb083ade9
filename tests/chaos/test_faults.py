"""The part of `make chaos` that CI runs. It judges what was granted, and not how soon."""

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.trial import Broken, trial_in
from tests.support.recount import ALLOCATED
from tests.support.waiting import until
from tests.support.world import container
from tonnage_cli.simulation.nodes import card_id

pytestmark = pytest.mark.own_cluster


async def test_no_limit_is_passed_through_faults_and_a_pod_that_does_pass_one_is_caught(tmp_path):
    async with trial_in(tmp_path / "stack", seed=0, lease_seconds=4) as trial:
        for name in ("pause-accounting", "wipe-nats", "kill-extender"):
            await FAULTS[name](trial)
            await trial.recover()

        assert (await trial.verdict()).tally["binds"] > 20

        kube, card = trial.cluster.kube, card_id("gpu-0", 0)
        await kube.delete("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations")
        metadata = {"name": "forced", "annotations": {ALLOCATED: f"{card},NVIDIA,8001,1:;"}}
        pod = {
            "metadata": metadata,
            "spec": {"nodeName": "gpu-0", "containers": [container(mem=8001, cores=1)]},
        }
        await until(lambda: trial.workload.post("open", pod))
        await until(lambda: "open/forced" in trial.history.current["Pod"])
        with pytest.raises(Broken, match=f"card memory of {card}"):
            await trial.verdict()


async def test_a_queue_reclaims_its_guarantee_through_faults_and_none_passes_its_limit(tmp_path):
    async with trial_in(tmp_path / "stack", seed=0, lease_seconds=4, queues=True) as trial:
        for name in ("kill-accounting", "kill-extender"):
            await FAULTS[name](trial)
            await trial.recover()

        assert (await trial.verdict()).tally["reclaims"]
