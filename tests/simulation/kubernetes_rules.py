"""kube-scheduler's own rules, as far as the simulated pods meet them: CPU, and anti-affinity by node."""

from tests.simulation.store import has_ended, key_of, node_of

CPUS = 16
HOST = "kubernetes.io/hostname"
_APART = {"apart": "yes"}
_TERM = {"topologyKey": HOST, "labelSelector": {"matchLabels": _APART}}
# No two such pods of one namespace share a node.
KEPT_APART = {
    "metadata": {"labels": _APART},
    "spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TERM]}}},
}


def cpus_of(pod):
    """A simulated pod has one init container at most."""
    apps, inits = (
        sum(int(each["resources"]["limits"]["cpu"]) for each in pod["spec"][kind])
        for kind in ("containers", "initContainers")
    )
    has_sidecar = any("restartPolicy" in each for each in pod["spec"]["initContainers"])
    return apps + inits if has_sidecar else max(apps, inits)


def on_nodes(store):
    """Each unfinished pod that is bound, with its node."""
    return [
        (node_of(pod), pod) for pod in store.objects["pods"].values() if node_of(pod) and not has_ended(pod)
    ]


def allows(pod, node, placed):
    """Whether the pod may join a node, given every other pod with its node."""
    others = [other for its_node, other in placed if its_node == node]
    repelled = any(_repels(pod, other) or _repels(other, pod) for other in others)
    return not repelled and sum(map(cpus_of, (pod, *others))) <= CPUS


def _repels(pod, other):
    """A gang's rival has a member's rule without its label."""
    has_rule = "podAntiAffinity" in pod["spec"].get("affinity", ())
    return has_rule and "apart" in other["metadata"]["labels"] and key_of(other)[0] == key_of(pod)[0]
