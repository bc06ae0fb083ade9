"""Further questions to the peer, whose answers show whether a difference has the cause that a rule claims."""

from copy import deepcopy

from tests.comparison.allocation import read_slices
from tests.comparison.live.site import Site
from tests.comparison.model import Json, Step
from tests.comparison.pods import annotations, asks, containers, gpu_policy
from tests.comparison.vendors import GPU_POLICY


async def takes_each_container(site: Site, step: Step) -> bool:
    """If so, the peer refused the pod for how its containers combine, and not by a rule that we overlook."""
    whole = step.peer.pod
    if len(positions := {ask.container for ask in asks(whole)}) < 2:
        return False
    for position in positions:
        alone = {key: value for key, value in containers(whole)[position].items() if key != "restartPolicy"}
        part = whole | {"spec": whole["spec"] | {"initContainers": [], "containers": [alone]}}
        pod = await site.create(_by_index(part) if step.by_index is not None else part, "part")
        passed, _ = await site.rig.peer.filter(pod, [step.ours.choice])
        await _withdraw(site, pod, reserved=bool(passed))
        if not passed:
            return False
    return True


async def ask_by_index(site: Site, step: Step, admitted: Json) -> None:
    if not admitted or not any(ask.wired for ask in asks(admitted)) or admitted["spec"].get("nodeName"):
        return
    peer, cluster, step.by_index = site.rig.peer, site.rig.cluster, {}
    nodes = [node.name for node in step.case.nodes]
    pod = await site.create(_by_index(admitted), "by-index")
    passed, _ = await peer.filter(pod, nodes)
    if slices := read_slices(pod, annotations(await cluster.reread(pod))):
        step.by_index[passed[0]] = slices
        step.scores_by_index = await cluster.node_scores(pod) if len(nodes) > 1 else {}
    await _withdraw(site, pod, reserved=bool(slices))
    for node in sorted(step.scores_by_index.keys() - step.by_index.keys()):
        pod = await site.create(_by_index(admitted), "by-index")
        passed, _ = await peer.filter(pod, [node])
        step.by_index[node] = read_slices(pod, annotations(await cluster.reread(pod)))
        await _withdraw(site, pod, reserved=bool(passed))


def _by_index(admitted: Json) -> Json:
    """Under the `numa` policy the peer lists cards by NUMA node and then by index."""
    pod = deepcopy(admitted)
    policy = "mutex,numa" if "mutex" in gpu_policy(pod) else "numa"
    pod["metadata"]["annotations"] = annotations(pod) | {GPU_POLICY: policy}
    return pod


async def _withdraw(site: Site, pod: Json, *, reserved: bool) -> None:
    await site.rig.cluster.delete(pod)
    if reserved:
        # The peer counts the pod from its filter until it sees the deletion.
        await site.settle(pod["metadata"]["name"])
