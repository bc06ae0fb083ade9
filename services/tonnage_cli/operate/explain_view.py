"""Draws an explanation."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding

from tonnage.api.explain import Explanation, GangReport, Miss, RefusalGroup
from tonnage.model.devices import Ask, Grant, Role
from tonnage.model.reasons import Reason
from tonnage.model.refusal_messages import describe_quota
from tonnage.views.text import counted
from tonnage_cli.terminal import plain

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
    Reason.GANG: "its gang cannot start yet",
    Reason.DOMAIN: "outside its gang's domain",
    Reason.LOCKED: "there is room, but the device plugin has not taken the last pod",
}
_GROUPS = 12


def draw(name: str, told: Explanation) -> Group:
    colour = "green" if told.state in ("bound", "held", "fits") and not told.remarks else "yellow"
    parts: list[RenderableType] = [plain(f"{name}: {told.state}", f"bold {colour}"), plain(told.message)]
    waiting = told.state in ("refused", "ruled-out")
    judged = waiting or told.state == "fits"
    sections: dict[str, Iterable[str]] = {
        "Note": (remark.text for remark in told.remarks),
        "Asked": map(_asked, told.asks),
        "Gang": _gang(told.gang) if told.gang else [],
        "Waits for the end of": told.victims,
        "Earmarked" if told.victims else "Holds": map(_held, told.claim.grants if told.claim else ()),
        "Has room": [_some(told.fitting, len(told.fitting))] if told.fitting else [],
        "Ruled out by kube-scheduler": _ruled_out(told),
        "kube-scheduler says": [told.verdict]
        if told.verdict and not (waiting or told.objections or told.gang or told.victims)
        else [],
        "Refused": _refusals(told.groups) if judged else [],
        "Quota": (
            f"{gap.resource}: it needs {gap.needed}, but {describe_quota(gap.source, gap.free, gap.limit)}"
            for gap in told.quota
        ),
        "Preemption": [told.preemption] if told.preemption else [],
        "Nearest miss": [_missed(told.nearest)] if told.nearest else [],
        "It would fit with any one of these": (
            f"{number}. {', and '.join(change.text for change in each.changes)} (checked on {each.node})"
            for number, each in enumerate(told.suggestions, 1)
        ),
    }
    for heading, lines in sections.items():
        if body := [Padding(plain(line), (0, 0, 0, 2), expand=False) for line in lines]:
            parts += ["", plain(heading, "bold"), *body]
    if waiting and not told.suggestions:
        parts += ["", plain("No single change that was tried makes it fit.")]
    return Group(*parts)


def _asked(ask: Ask) -> str:
    share = [f"{ask.memory} MiB"] if ask.memory else [f"{ask.percent}% of its memory"] if ask.percent else []
    share += [f"{ask.cores} cores"] if ask.cores else []
    share += [counted(ask.slices, "slice")] if ask.slices else []
    amounts = f"{', each' * (ask.count > 1)} with {' and '.join(share)}" if share else ""
    chosen = ask.selector
    limits = {
        "model": chosen.types,
        "not model": chosen.not_types,
        "id": chosen.ids,
        "not id": chosen.not_ids,
        "mode": (chosen.mode,) if chosen.mode else (),
        "as": ask.tags,
        "on": ("one NUMA node",) if chosen.same_numa else (),
    }
    narrowed = "".join(f"; {what} {_some(values, len(values))}" for what, values in limits.items() if values)
    role = "" if ask.role is Role.APP else f" ({ask.role})"
    return f"{ask.name}{role}: {counted(ask.count, f'{ask.vendor} card')}{amounts}{narrowed}"


def _gang(gang: GangReport) -> Iterator[str]:
    yield f"{gang.name}: {counted(gang.size, 'member')} needed; {gang.bound} bound, {gang.pending} pending"
    for key, values in gang.domains.items():
        yield f"{key}: {_some(values, len(values)) or 'not chosen yet'}"


def _held(grant: Grant) -> str:
    profile = f", as {grant.profile}" if grant.profile else ""
    return f"{grant.card}: {grant.memory} MiB and {grant.cores} cores{profile}"


def _ruled_out(told: Explanation) -> Iterator[str]:
    for each in told.objections:
        reason = each.reason.removeprefix("node(s) ")
        yield f"{counted(each.count, 'node')}: {reason}" if each.count else reason
    if told.ruled_out:
        yield f"those with cards: {_some(told.ruled_out, len(told.ruled_out))}"


def _refusals(groups: Sequence[RefusalGroup]) -> Iterator[str]:
    several = len({group.container for group in groups} - {""}) > 1
    meanings: dict[str, str] = {reason.value: text for reason, text in MEANINGS.items()}
    for group in groups[:_GROUPS]:
        why = "; ".join(
            f"{counted(cards, 'card') + ' ' if cards else ''}{meanings.get(reason, 'refused')} ({reason})"
            for reason, cards in group.reasons.items()
        )
        whose = f" for {group.container}" if several and group.container else ""
        yield f"{counted(group.count, 'node')} ({_some(group.nodes, group.count)}){whose}: {why}"
    if rest := sum(group.count for group in groups[_GROUPS:]):
        yield f"{counted(rest, 'more node')}, for other mixes of reasons"


def _missed(miss: Miss) -> str:
    lacking = [
        f"{miss.memory} MiB",
        counted(miss.cores, "core"),
        *[counted(miss.slots, "slot")] * bool(miss.slots),
    ]
    cards = _some(miss.cards, len(miss.cards))
    return f"{miss.node} is {' and '.join(lacking)} short for {miss.container}, on {cards}"


def _some(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:3]) + (", ..." if count > 3 else "")
