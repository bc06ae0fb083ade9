"""The gauges of the queues. A queue's name is a tenant's, so only those who may see tenants get them."""

from collections.abc import Callable, Iterator

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.queues.reports import report_tree
from tonnage.runtime.card_metrics import gauge_heading, label_text

_BY_MODEL = {
    "guarantee": "The queue's guarantee, as far as the fleet can honour it",
    "use": "What the queue's pods hold",
    "share": "The queue's part of the fleet",
    "borrowed": "The queue's use beyond its guarantee",
    "waiting": "What the queue's waiting pods ask for",
}


def queue_metrics(current_accounts: Callable[[], Accounts | None], tenants: bool) -> Iterator[str]:
    """Yield the gauges as pieces of Prometheus's text format. A queue's amounts include its descendants'."""
    accounts = current_accounts()
    if not tenants or accounts is None or not (reports := report_tree(accounts.queues)):
        return
    for field, description in _BY_MODEL.items():
        yield gauge_heading(name := f"tonnage_queue_{field}_cards", description)
        for queue in reports:
            yield "".join(
                f"{name}{{{label_text(queue=queue.name, parent=queue.parent, model=each.model)}}} "
                f"{getattr(each, field)}\n"
                for each in queue.models
            )
    yield gauge_heading("tonnage_queue_problems", "The problems in the queue's status")
    for queue in reports:
        yield f"tonnage_queue_problems{{{label_text(queue=queue.name)}}} {len(queue.problems)}\n"
