"""Checks that each queue is as its spec says, by the status that accounting has written."""

from collections.abc import Iterator, Sequence

from tonnage.model.queue import Queue
from tonnage.views.text import counted
from tonnage_cli.doctor.facts import Facts
from tonnage_cli.doctor.findings import Finding, failed, first_names, ok, sentence, skipped, warning
from tonnage_cli.doctor.fixes import helm, kubectl, pod_logs

_PROBLEMS_SHOWN = 5


def queues(facts: Facts) -> Iterator[Finding]:
    """Check that the Queue resource is defined, and that every queue is ready."""
    listed = facts.queues.get()
    if not facts.settings.get().queues.enabled:
        yield skipped("Queues are off.")
    elif listed is None:
        message = "Queues are on, but the cluster has no Queue resource, so accounting cannot start."
        yield failed(message, f"restore it: {helm(facts)}")
    elif not listed:
        yield skipped("Queues are on, and there is none yet.")
    else:
        problems = [*_not_ready(listed), *_unread(facts, listed)]
        yield from problems or [ok(f"Every queue is as its spec says ({counted(len(listed), 'queue')}).")]


def _not_ready(listed: Sequence[Queue]) -> Iterator[Finding]:
    messages = {
        queue.metadata.name: condition.message
        for queue in filter(_has_current_status, listed)
        for condition in queue.status.conditions
        if (condition.type, condition.status) == ("Ready", "False")
    }
    names = list(messages)
    for name in names[:_PROBLEMS_SHOWN]:
        yield warning(f"Queue {name}: {sentence(messages[name])}", kubectl("edit", "queues.tonnage.io", name))
    if rest := names[_PROBLEMS_SHOWN:]:
        yield warning(f"More queues are not ready: {first_names(rest)}.", "see why with `tonnage queue`")


def _unread(facts: Facts, listed: Sequence[Queue]) -> Iterator[Finding]:
    if names := [queue.metadata.name for queue in listed if not _has_current_status(queue)]:
        fix = f"unless it was edited just now, see why with {pod_logs(facts, 'accounting')}"
        yield warning(f"Accounting has not answered the latest spec of queue {first_names(names)}.", fix)


def _has_current_status(queue: Queue) -> bool:
    return queue.status.observed_generation >= queue.metadata.generation
