"""An explanation in words, as `tonnage explain` and the console show it."""

from collections.abc import Iterable, Iterator, Sequence

from tonnage.api.explain import Explanation, GangReport, Miss, QueueStanding, RefusalGroup
from tonnage.model.devices import Ask, Grant, Role
from tonnage.model.naming import OTHER_QUEUES
from tonnage.model.reasons import Reason
from tonnage.model.refusal_messages import describe_quota
from tonnage.views.text import counted

MEANINGS = {
    Reason.UNREGISTERED: "no cards are registered",
    Reason.TOO_FEW_CARDS: "too few cards of that vendor",
    Reason.UNHEALTHY: "unhealthy or on a closed node",
    Reason.CORDONED: "cordoned",
    Reason.TYPE: "of another model or mode",
    Reason.NUMA: "not wired together",
    Reason.ID: "not among the ids asked for",
    Reason.SLOTS: "out of slots",
    Reason.EXCLUSIVE: "in use, and wanted alone",
    Reason.QUOTA: "past the quota",
    Reason.MEMORY: "short of memory",
    Reason.CORES: "short of cores",
    Reason.NO_CORES_LEFT: "with every core promised",
    Reason.MIG: "with no free MIG placement that is large enough",
    Reason.MODE: "without such a profile or mode",
    Reason.QOS: "with tenants of another QoS policy",
    Reason.APP_CLASS: "with tenants of another class",
    Reason.OTHER_CARD: "not shared with the pod's other containers",
    Reason.PARTIAL: "that would do, which is too few",
    Reason.SIZE: "with tenants of another size",
    Reason.KUBELET: "there is room, but the kubelet lists too few devices as allocatable",
    Reason.QUEUED: "its room is for work that comes earlier",
    Reason.QUEUE_LIMIT: "past a limit of its queue",
    Reason.GANG: "its gang cannot start yet",
    Reason.DOMAIN: "outside its gang's domain",
    Reason.LOCKED: "there is room, but the device plugin has not taken the last pod",
}
_GROUPS_SHOWN = 12


def explanation_sections(explanation: Explanation) -> dict[str, list[str]]:
    """Return the lines under each heading that has any, apart from the verdict and the suggestions."""
    waiting = explanation.state in ("refused", "ruled-out")
    has_diagnosis = waiting or explanation.state == "fits"
    sections: dict[str, Iterable[str]] = {
        "Note": (remark.text for remark in explanation.remarks),
        "Asked": map(_describe_ask, explanation.asks),
        "Gang": _describe_gang(explanation.gang) if explanation.gang else [],
        "Queue": _describe_turn(explanation),
        "Share": _describe_share(explanation.share) if explanation.share else [],
        "Waits for the end of": explanation.victims,
        "Earmarked" if explanation.victims else "Holds": map(
            _describe_grant, explanation.claim.grants if explanation.claim else ()
        ),
        "Has room": [_first_names(explanation.fitting, len(explanation.fitting))]
        if explanation.fitting
        else [],
        "Ruled out by kube-scheduler": _ruled_out(explanation),
        "kube-scheduler says": [explanation.verdict]
        if explanation.verdict
        and not (waiting or explanation.objections or explanation.gang or explanation.victims)
        else [],
        "Refused": _refusals(explanation.groups) if has_diagnosis else [],
        "Quota": (
            f"{gap.resource}: it needs {gap.needed}, but {describe_quota(gap.source, gap.free, gap.limit)}"
            for gap in explanation.quota
        ),
        "Preemption": [explanation.preemption] if explanation.preemption else [],
        "Nearest miss": [_describe_miss(explanation.nearest)] if explanation.nearest else [],
    }
    return {heading: kept for heading, lines in sections.items() if (kept := list(filter(None, lines)))}


def _describe_turn(explanation: Explanation) -> Iterator[str]:
    if (work := explanation.queue) is None:
        return
    if explanation.ahead:
        yield f"It is number {work.position:,}, behind {_first_names(explanation.ahead, work.position - 1)}."
    elif work.position > 1:
        yield f"It is number {work.position:,}, behind only the work of other namespaces."
    if work.state == "resting":
        yield f"For now {work.obstacle}."
    if (kept := work.kept) is not None and work.state != "preempting":
        what = f"Room on {_first_names(kept.nodes, kept.node_count)}" if kept.nodes else "Quota"
        until = f", until the end of {_first_names(kept.waits_for, len(kept.waits_for))}"
        yield f"{what} is kept for it{until if kept.waits_for else ''}."


def _describe_share(standing: QueueStanding) -> Iterator[str]:
    own = standing.queue
    amounts = f"use {own.use:g}, guarantee {own.guarantee:g}, share {own.share:g}"
    yield f"It is in queue {own.name}, whose cards are: {amounts}."
    whose = (
        "another namespace's queue" if standing.next_turn == OTHER_QUEUES else f"queue {standing.next_turn}"
    )
    yield f"It is the turn of {whose}."
    if borrowers := ", ".join(f"{name} {cards:g}" for name, cards in standing.borrowers.items()):
        yield f"Cards borrowed: {borrowers}."
    yield standing.reclaim


def _describe_ask(ask: Ask) -> str:
    share = [f"{ask.memory} MiB"] if ask.memory else [f"{ask.percent}% of its memory"] if ask.percent else []
    share += [f"{ask.cores} cores"] if ask.cores else []
    share += [counted(ask.slices, "slice")] if ask.slices else []
    amounts = f"{', each' * (ask.count > 1)} with {' and '.join(share)}" if share else ""
    selector = ask.selector
    limits = {
        "model": selector.types,
        "not model": selector.not_types,
        "id": selector.ids,
        "not id": selector.not_ids,
        "mode": (selector.mode,) if selector.mode else (),
        "as": ask.tags,
        "on": ("one NUMA node",) if selector.same_numa else (),
    }
    narrowed = "".join(
        f"; {what} {_first_names(values, len(values))}" for what, values in limits.items() if values
    )
    role = "" if ask.role is Role.APP else f" ({ask.role})"
    return f"{ask.name}{role}: {counted(ask.count, f'{ask.vendor} card')}{amounts}{narrowed}"


def _describe_gang(gang: GangReport) -> Iterator[str]:
    yield f"{gang.name}: {counted(gang.size, 'member')} needed; {gang.bound} bound, {gang.pending} pending"
    for key, values in gang.domains.items():
        yield f"{key}: {_first_names(values, len(values)) or 'not chosen yet'}"


def _describe_grant(grant: Grant) -> str:
    profile = f", as {grant.profile}" if grant.profile else ""
    return f"{grant.card}: {grant.memory} MiB and {grant.cores} cores{profile}"


def _ruled_out(explanation: Explanation) -> Iterator[str]:
    for objection in explanation.objections:
        reason = objection.reason.removeprefix("node(s) ")
        yield f"{counted(objection.count, 'node')}: {reason}" if objection.count else reason
    if explanation.ruled_out:
        yield f"those with cards: {_first_names(explanation.ruled_out, len(explanation.ruled_out))}"


def _refusals(groups: Sequence[RefusalGroup]) -> Iterator[str]:
    several = len({group.container for group in groups} - {""}) > 1
    meanings: dict[str, str] = {reason.value: text for reason, text in MEANINGS.items()}
    for group in groups[:_GROUPS_SHOWN]:
        why = "; ".join(
            f"{counted(cards, 'card') + ' ' if cards else ''}{meanings.get(reason, 'refused')} ({reason})"
            for reason, cards in group.reasons.items()
        )
        whose = f" for {group.container}" if several and group.container else ""
        yield f"{counted(group.count, 'node')} ({_first_names(group.nodes, group.count)}){whose}: {why}"
    if rest := sum(group.count for group in groups[_GROUPS_SHOWN:]):
        yield f"{counted(rest, 'more node')}, for other mixes of reasons"


def _describe_miss(miss: Miss) -> str:
    lacking = [
        f"{miss.memory} MiB",
        counted(miss.cores, "core"),
        *[counted(miss.slots, "slot")] * bool(miss.slots),
    ]
    cards = _first_names(miss.cards, len(miss.cards))
    return f"{miss.node} is {' and '.join(lacking)} short for {miss.container}, on {cards}"


def _first_names(names: Sequence[str], count: int) -> str:
    """Return up to three names, and how many more there are of `count` in all."""
    rest = count - len(names[:3])
    return ", ".join(names[:3]) + (f" and {rest:,} more" if rest > 0 else "")
