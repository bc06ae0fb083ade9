"""A model of the Eviction API, with one disruption budget in each namespace."""

from tests.simulation.store import Refusal, key_of, uid_of

GUARDED = {"guarded": "yes"}


def is_guarded(pod):
    return GUARDED.items() <= pod["metadata"]["labels"].items()


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def budget(world, namespace):
    """Each pod that it covers spends one disruption while it terminates."""
    pods = (pod for key, pod in world.store.objects["pods"].items() if key[0] == namespace)
    spent = sum(is_guarded(pod) and is_leaving(pod) for pod in pods)
    allowed = max(world.users.disruptions - spent, 0)
    return {"spec": {"selector": {"matchLabels": GUARDED}}, "status": {"disruptionsAllowed": allowed}}


def evict(world, key, options):
    pod = world.store.get("pods", key)
    if options.get("preconditions", {}).get("uid") not in (None, uid_of(pod)):
        raise Refusal(409, "the UID differs")
    if is_leaving(pod):
        return
    if is_guarded(pod) and not budget(world, key[0])["status"]["disruptionsAllowed"]:
        world.weather.tally["eviction refused"] += 1
        raise Refusal(429, "it would violate the pod's disruption budget")
    if options.get("dryRun"):
        return
    if world.weather.strikes("an eviction that is refused after its dry run"):
        raise Refusal(429, "a budget has changed")
    if pod["spec"].get("nodeName"):
        world.store.patch("pods", key_of(pod), {"metadata": {"deletionTimestamp": "now"}}, "eviction")
    else:
        world.store.delete("pods", key_of(pod), "eviction")
