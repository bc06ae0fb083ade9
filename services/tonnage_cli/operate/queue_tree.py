"""Draws the tree of queues, in cards."""

from collections.abc import Iterator, Sequence

from tonnage.accounts.queues.reports import PoolReport, QueueReport

HEADINGS = "Queue", "Weight", "Guarantee", "Limit", "Use", "Share", "Borrowed", "Waiting"


def rows(queues: Sequence[QueueReport]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each queue, indented below its parent, and one for each model that is told apart."""
    depths = {"": -1}
    for queue in queues:
        depth = depths[queue.name] = depths.get(queue.parent, -1) + 1
        weight = f"{queue.weight:g}"
        if queue.effective_weight != round(queue.weight, 3):
            weight += f" (now {queue.effective_weight:.2g})"
        limits = ", ".join(
            f"{cards:g}" + ("" if model == "other" else f" {model}") for model, cards in queue.limits.items()
        )
        yield "  " * depth + queue.name, weight, *_amounts(queue, limits or "-")
        for model in queue.models if [each.model for each in queue.models] != ["other"] else ():
            yield f"{'  ' * depth}  [{model.model}]", "", *_amounts(model, "")


def problems(queues: Sequence[QueueReport]) -> Iterator[str]:
    """Yield a line for each problem that a queue has."""
    return (f"Queue {queue.name}: {problem}." for queue in queues for problem in queue.problems)


def _amounts(each: QueueReport | PoolReport, limit: str) -> tuple[str, ...]:
    return (
        f"{each.guarantee:g}",
        limit,
        *(f"{cards:g}" for cards in (each.use, each.share, each.borrowed, each.waiting)),
    )
