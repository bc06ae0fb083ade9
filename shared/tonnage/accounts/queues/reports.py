"""How each queue stands, in cards, for its status, the metrics and `tonnage queue`."""

from msgspec import Struct

from tonnage.accounts.queues.tree import QueueTree
from tonnage.accounts.queues.use import QueueAccounts
from tonnage.model.queue import CARD, IMPLICIT


class PoolReport(Struct, frozen=True, rename="camel"):
    """A queue's cards of one model, or of all the models that no queue names, which are called `other`."""

    model: str
    guarantee: float
    reserved: float
    use: float
    share: float
    borrowed: float  # its use beyond its guarantee
    waiting: float  # a pod that would take several models counts under each


class QueueReport(Struct, frozen=True, rename="camel"):
    """One queue with its descendants. The amounts are cards of all models together."""

    name: str
    parent: str
    weight: float
    effective_weight: float  # as past use has lowered it
    guarantee: float
    use: float
    share: float
    borrowed: float
    waiting: float
    limits: dict[str, float]  # by model, and under `other` for those that the queue does not name
    models: list[PoolReport]
    problems: list[str]


def report_tree(queues: QueueAccounts) -> list[QueueReport]:
    """Return every queue, each followed by its children. The implicit one comes last, if it has work."""
    if (tree := queues.in_use) is None:
        return []
    names = sorted(tree.queues, key=lambda name: (name == IMPLICIT, tree.queues[name].path))
    reports = (report(queues, tree, name) for name in names)
    return [each for each in reports if each.name != IMPLICIT or each.use or each.waiting]


def report(queues: QueueAccounts, tree: QueueTree, name: str) -> QueueReport:
    """Return how one queue stands."""
    queue, share, used = tree.queues[name], queues.share(name), tree.by_pool(queues.used(name))
    guarantee = queues.guarantee(name)
    borrowed = {pool: max(amount - guarantee.get(pool, 0), 0) for pool, amount in used.items()}
    columns = guarantee, queue.reserved, used, share.amounts, borrowed, share.waiting
    models = [
        PoolReport(pool, *(_cards(column.get(pool, 0)) for column in columns))
        for pool in tree.capacity
        if any(column.get(pool) for column in columns)
    ]
    return QueueReport(
        name,
        queue.path[-2] if len(queue.path) > 1 else "",
        queue.weight,
        round(share.weight if name in queues.shares else queue.weight, 3),
        guarantee=_cards(sum(queue.guarantee.values())),
        use=_cards(sum(used.values())),
        share=_cards(sum(share.amounts.values())),
        borrowed=_cards(sum(borrowed.values())),
        waiting=_cards(share.waiting_cards),
        limits={ceiling.model or "other": _cards(ceiling.amount) for ceiling in queue.ceilings},
        models=models,
        problems=[problem.message for problem in queue.problems],
    )


def _cards(amount: int) -> float:
    return round(amount / CARD, 2)
