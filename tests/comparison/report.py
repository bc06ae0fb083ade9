"""Counts what was compared and which rule explained each difference, and keeps the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tests.comparison.judge.annotations import same_cards
from tests.comparison.model import Case, Difference, Json, Placement, Step
from tests.comparison.pods import annotations, containers, limits, roles
from tests.comparison.rules.catalogue import RULES, explain


class Report:
    def __init__(self) -> None:
        self.by_vendor: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.by_rule: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.unexplained: list[Json] = []

    def count(self, case: Case, what: str) -> None:
        self.by_vendor[case.backend][what] += 1

    def trouble(self, case: Case, message: str) -> None:
        self.count(case, "unexplained")
        self.unexplained.append({"case": case.name, "kind": "trouble", "subject": message})

    def step(self, step: Step, found: list[Difference]) -> None:
        peer, ours = step.peer.placement, step.ours.placement
        if peer and ours:
            self.count(step.case, "both placed")
            if step.peer.choice == step.ours.choice and same_cards(peer, ours):
                self.count(step.case, "same cards")
        elif step.peer.denial and step.ours.denial:
            self.count(step.case, "both denied")
        elif step.peer.refusals and step.ours.refusals and not (peer or ours):
            self.count(step.case, "both refused")
        self.checked(step, "pods", found)

    def checked(self, step: Step, counter: str, found: Iterable[Difference]) -> None:
        """A rule counts once for a pod, however many of its fields it explains."""
        if counter:
            self.count(step.case, counter)
        used = set()
        for difference in found:
            if rule := explain(step, difference):
                used.add(rule.name)
                self.examples.setdefault(rule.name, step.case.name)
            else:
                self.count(step.case, "unexplained")
                self.unexplained.append({"case": step.case.name, **vars(difference), **_reproduction(step)})
        self.by_rule.update(used)

    def as_json(self) -> Json:
        rules = [
            {
                "name": r.name,
                "reason": r.reason,
                "pods": self.by_rule[r.name],
                "first": self.examples.get(r.name),
            }
            for r in RULES
        ]
        vendors = dict(sorted(self.by_vendor.items()))
        total = sum(vendors.values(), Counter[str]())
        return {"total": total, "vendors": vendors, "rules": rules, "unexplained": self.unexplained}

    def lines(self) -> Iterator[str]:
        summary = self.as_json()
        for entry in self.unexplained:
            yield f"UNEXPLAINED {entry['case']}: {entry['kind']}, {entry['subject']}"
            yield from (f"  {key}: {value}" for key, value in list(entry.items())[3:] if value)
        columns = sorted(summary["total"], key=lambda name: (name not in ("cases", "pods"), name))
        yield " " * 12 + "".join(f"  {name}" for name in columns)
        for vendor, counts in (summary["vendors"] | {"total": summary["total"]}).items():
            yield f"{vendor:12}" + "".join(f"{counts[name]:{len(name) + 2}}" for name in columns)
        yield ""
        for rule in summary["rules"]:
            if rule["pods"]:
                yield f"{rule['pods']:5}  {rule['name']}: {rule['reason']} ({rule['first']})"
        yield f"{len(self.unexplained):5}  unexplained"


def _reproduction(step: Step) -> Json:
    """Cards are given as node/index, then slots, MiB and cores."""
    names = {card.id: f"{i}/{card.index}" for i, node in enumerate(step.case.nodes) for card in node.cards}
    shown = {step.peer.choice, step.ours.choice} - {""} or {node.name for node in step.case.nodes}

    def slices(placed: Placement | None) -> str:
        return " ".join(
            f"c{one.container}={names.get(one.card)}:{one.memory},{one.cores}"
            + (f"@{one.span.start}+{len(one.span)}" if one.span else "")
            for one in (placed.slices if placed else ())
        )

    cards = [
        f"{names[card.id]} {card.type} {','.join(map(str, card.size))}"
        + f" numa{card.numa}" * bool(card.numa)
        + f" group{card.group}" * bool(card.group)
        + " mig" * (card.mode == "mig")
        + " unhealthy" * (not card.healthy)
        + " cordoned" * card.cordoned
        for node in step.case.nodes
        if node.name in shown
        for card in node.cards
    ]
    wants = [f"{role} {limits(one)}" for role, one in zip(roles(step.pod), containers(step.pod), strict=True)]
    notes = {
        key: ",".join(names.get(item, item) for item in value.split(","))
        for key, value in annotations(step.pod).items()
    }
    return {
        "cards": "; ".join(cards),
        "quota": step.case.quota,
        "tenants": [slices(tenant) for tenant in step.tenants],
        "pod": "; ".join(wants),
        "annotations": notes,
        "peer placed": slices(step.peer.placement),
        "we placed": slices(step.ours.placement),
        "peer's scores": step.scores,
    }
