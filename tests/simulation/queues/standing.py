"""Tests how the queues stand once the cluster is at rest: their statuses, their replicas and their gates."""

from collections import Counter, defaultdict
from math import inf

from tests.simulation.checker import NVIDIA, USE_TYPE, containers, vendor_of
from tests.simulation.gang_checker import gang_of
from tests.simulation.queues.tree import DIMENSIONS, IMPLICIT, SLACK, TOP
from tests.simulation.store import has_ended, is_gated, node_of, notes_of, uid_of

# A status has two decimal places.
PRECISION = 0.0051
_LONG_HALF_LIFE = 3600


def lowered(world, share, guarantee):
    """The least that past use can leave of a share. A run is too short for a long half-life to do much."""
    part = 0.95 if world.settings.queues.half_life_seconds > _LONG_HALF_LIFE else 0
    return guarantee + part * max(share - guarantee, 0)


def replica_that_differs(world, writer):
    for process in world.faults.running.values() if writer else ():
        if process.replica and process.replica.planner:
            theirs, ours = process.replica.accounts.queues, writer.ledger.accounts.queues
            for name in "tree", "members", "shares", "totals":
                if getattr(theirs, name) != getattr(ours, name):
                    return f"the queues' {name} in {process} are not the writer's"
    return None


def wrong_status(world):
    tree, use, waiting = world.checker.tree, world.checker.use(world.checker.charges), _waiting(world)
    given = Counter()  # by parent and pool
    for (_, name), queue in world.store.objects["queues"].items():
        status, cards = queue.get("status", {}), tree.cards(use, name)
        if status.get("observedGeneration") != queue["metadata"]["generation"]:
            return f"queue {name} has no status for its spec"
        models = {each["model"]: each for each in status.get("models", ())}
        recount, wanted = Counter(), _wanted(world, waiting, name)
        for pool in sorted({*tree.capacity, *models}):
            guarantee, shown = tree.guarantee[name, pool], models.get(pool, {})
            amounts = {
                "use": cards[pool],
                "guarantee": guarantee,
                "borrowed": max(cards[pool] - guarantee, 0),
            }
            recount.update(amounts)
            if wrong := _differs(shown, amounts):
                return f"queue {name} shows {wrong} for {pool}"
            share = float(shown.get("share", 0))
            given[tree.paths[name][:-1], pool] += share - PRECISION
            least = min(lowered(world, tree.least_share(name, pool, use), guarantee), cards[pool])
            most = max(cards[pool] + wanted[pool], guarantee)
            is_plain = len(tree.paths[name]) == 1 and not tree.children[name] and not tree.limits(name)
            if is_plain and not least - PRECISION <= share <= most + PRECISION:
                return f"queue {name} shows a share of {share} for {pool}"
        if wrong := _differs(status, recount):
            return f"queue {name} shows {wrong}"
        least, most = (sum(each) for each in zip((0, 0), *_waiting_cards(world, waiting, name), strict=True))
        if not least - PRECISION <= float(status["waiting"]) <= most + PRECISION:
            return f"queue {name} shows {status['waiting']} cards waiting, and not {least:.2f} to {most:.2f}"
    shown = shares(world)
    for (path, pool), amount in given.items():
        if amount > (shown[path[0], pool] + PRECISION if path else tree.capacity[pool]):
            return f"the shares below {path} come to more of {pool} than there is"
    return None


def shares(world):
    """By queue and pool: the share in its status, or its guarantee if that is more."""
    tree, shown = world.checker.tree, defaultdict(float)
    for (_, name), queue in world.store.objects["queues"].items():
        for each in queue["status"].get("models", ()):
            shown[name, each["model"]] = float(each["share"])
    for pool, capacity in tree.capacity.items():
        # It has no status, and cannot have more than the rest leave.
        shown[IMPLICIT, pool] = capacity - sum(shown[name, pool] - PRECISION for name in tree.children[TOP])
    return defaultdict(float, {key: max(share, tree.guarantee[key]) for key, share in shown.items()})


def needless_gate(world):
    """A gated pod or gang that its queue could run, even if all ungated work took its dearest cards."""
    checker, tree, waiting = world.checker, world.checker.tree, _waiting(world)
    use = checker.use(checker.charges) + [(pod, dearest(world, pod)) for pod in waiting if not is_gated(pod)]
    work = [[pod] for pod in waiting if not gang_of(pod) or not tree.is_in_use]
    for gang in checker.gangs.gangs.values():
        work += [[pod] for pod in gang.waiting if gang.bound]
    work += [gang.waiting for gang in checker.gangs.whole_and_waiting() if len(gang.waiting) == gang.size]
    for pods in work:
        gated = [(pod, dearest(world, pod)) for pod in pods if is_gated(pod)]
        objections = (
            tree.objection(*each, use + gated[:position], slack=-SLACK) for position, each in enumerate(gated)
        )
        if gated and all(amounts for _, amounts in gated) and not any(objections):
            return f"pod {uid_of(gated[0][0])} is gated, though its queue could run it"
    return None


def most_allowed(world, pod, use):
    """A bound on how many pods like this one, of one container, their queue's limits have room for."""
    tree, [options] = world.checker.tree, costs(world, pod)
    path, most = tree.path(pod), inf
    options = [each for each in options if max(each.values()) <= tree.max_per_pod(path)]
    for queue in path:
        total, room = tree.total(use, queue), Counter()  # by the pools of a limit, and dimension
        for option in options:
            own = tree.total([(pod, option)])
            [pool] = {pool for pool, _ in own}
            limit, pools = next((each for each in tree.limits(queue) if pool in each[1]), (inf, ()))
            left = {each: limit + SLACK - sum(total[p, each] for p in pools) for each in DIMENSIONS}
            # Kinds of card may be mixed, so the cheapest in each dimension is all that is sure.
            for each in DIMENSIONS:
                room[frozenset(pools), each] = max(room[frozenset(pools), each], left[each] / own[pool, each])
        limits = {pools for pools, _ in room}
        most = min(most, sum(min(room[pools, each] for each in DIMENSIONS) for pools in limits))
    return most


def costs(world, pod):
    """What a pod would be charged on each kind of card, with its containers' slices together or apart."""
    users, checker, found = world.users, world.checker, []
    kinds = defaultdict(dict)
    for (node, vendor), cards in users.cards.items():
        for card in cards if node in users.nodes else ():
            if vendor is not NVIDIA or notes_of(pod).get(USE_TYPE, "") in card["type"]:
                kinds[vendor][card["type"], card["devmem"]] = card
    for each in containers(pod):
        vendor, limits = vendor_of(each), {k: int(v) for k, v in each["resources"]["limits"].items()}
        options = []
        for card in kinds[vendor].values():
            memory = limits.get(vendor.memory) or card["devmem"] * limits[vendor.percent] // 100
            one = checker.amounts(Counter({(card["id"], 1): memory, (card["id"], 2): limits[vendor.cores]}))
            options.append(Counter({key: limits[vendor.count] * amount for key, amount in one.items()}))
        found.append(options)
    return found


def dearest(world, pod):
    """At least what a pod would use of each type of card; or nothing, if no card suits it."""
    total, found = Counter(), costs(world, pod)
    for options in found if all(found) else ():
        most = Counter()
        for option in options:
            most |= option
        total += most
    return total


def _waiting(world):
    return [pod for pod in world.store.objects["pods"].values() if not (node_of(pod) or has_ended(pod))]


def _wanted(world, waiting, queue):
    return world.checker.tree.cards([(pod, dearest(world, pod)) for pod in waiting], queue)


def _waiting_cards(world, waiting, queue):
    """For each waiting pod: the least and the most that it can count as. They are equal for most pods."""
    tree = world.checker.tree
    for pod in waiting:
        if queue in tree.path(pod):
            found = costs(world, pod)
            whole = [int(each["resources"]["limits"][vendor_of(each).count]) for each in containers(pod)]
            each = [
                min((max(option.values()) for option in options), default=count)
                for options, count in zip(found, whole, strict=True)
            ]
            if len(each) > 1:
                yield 0, sum(whole)
            else:
                yield each[0], each[0]


def _differs(shown, recount):
    wrong = (name for name, amount in recount.items() if abs(float(shown.get(name, 0)) - amount) > PRECISION)
    return next((f"{name} {shown.get(name, 0)}, and not {recount[name]:.2f}" for name in wrong), None)
