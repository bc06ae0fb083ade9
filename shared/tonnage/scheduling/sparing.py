"""Spares the victims of a gang's earlier members whom the victims of later members have made needless."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import fit
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.victims import Candidate, cost
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

_MAX_FITS = 2048
# To look at this many placements takes about as long as one fit.
_LOOKS_A_FIT = 256
# With no more members than this, and no more pods and gangs to evict, sparing may move every member.
_SMALL = 8


@dataclass
class Sparing:
    """Puts victims back one by one, and leaves each there if the members still fit."""

    before: WhatIf
    after: WhatIf  # with the victims gone and the members placed; it is changed as victims are spared
    topology: Topology
    workload: Workload
    domain: frozenset[str]  # the nodes among which members may move
    placements: list[Placement]
    _fits_left: int = _MAX_FITS

    def needed(self, victims: Sequence[Candidate]) -> Steps[list[Candidate]]:
        """Return the victims that could not be spared, and bring `placements` up to date."""
        groups, spared = defaultdict[object, list[Candidate]](list), set[Candidate]()
        for victim in victims:
            groups[victim.gang or victim].append(victim)
        is_small = max(len(groups), len(self.placements)) <= _SMALL
        yield
        for group in sorted(groups.values(), key=cost, reverse=True):
            if self._fits_left <= 0:
                break
            if (yield from self._put_back(group)) or (is_small and (yield from self._place_beside(group))):
                spared.update(group)
            elif (gang := group[0].gang) is not None and 1 < len(group) <= gang.surplus:
                for victim in group:
                    if self._fits_left > 0 and (yield from self._put_back([victim])):
                        spared.add(victim)
        return [victim for victim in victims if victim not in spared]

    def _put_back(self, pods: Sequence[Candidate]) -> Steps[bool]:
        trial = self.after.branch()
        yield from trial.restore((pod.uid for pod in pods), self.before)
        disturbed = self._disturbed(trial, pods)
        self._fits_left -= len(disturbed) + len(self.placements) // _LOOKS_A_FIT
        yield from trial.forget_all(each.member.uid for each in disturbed)
        moved = {}
        for old in disturbed:
            if (new := (yield from self._seat_again(trial, old))) is None:
                return False
            trial.assume(new.claim, new.member.resident)
            moved[new.member.uid] = new
        yield from self._adopt(pods, [moved.get(each.member.uid, each) for each in self.placements])
        return True

    def _place_beside(self, pods: Sequence[Candidate]) -> Steps[bool]:
        """Put pods back, and place the whole gang afresh."""
        trial = self.after.branch(without=[each.member.uid for each in self.placements])
        yield from trial.restore((pod.uid for pod in pods), self.before)
        if not isinstance(placements := (yield from place(trial, self.topology, self.workload)), list):
            return False
        if not self.domain >= (nodes := frozenset(each.claim.node for each in placements)):
            self.domain = nodes
        yield from self._adopt(pods, placements)
        return True

    def _adopt(self, spared: Sequence[Candidate], placements: list[Placement]) -> Steps[None]:
        moved = [new for old, new in zip(self.placements, placements, strict=True) if new is not old]
        yield from self.after.restore((pod.uid for pod in spared), self.before)
        yield from self.after.assume_all((each.claim, each.member.resident) for each in moved)
        self.placements = placements

    def _disturbed(self, trial: WhatIf, pods: Sequence[Candidate]) -> list[Placement]:
        """Return the placements that might not hold with these pods back, in their order."""
        workload = self.workload
        if any(member.requirements.has_pod_rules for member in workload.kinds) or (
            trial.rules_state(workload) != self.after.rules_state(workload)
        ):
            return self.placements
        nodes, payers = {pod.node for pod in pods}, dict[tuple[str, ...], str]()
        if trial.is_limited(workload):
            # One member that pays into an account shows whether the account is over its limit.
            payers = {(*each.claim.quota, *each.claim.fractions): each.member.uid for each in self.placements}
        uids = set(payers.values())
        return [each for each in self.placements if each.claim.node in nodes or each.member.uid in uids]

    def _seat_again(self, trial: WhatIf, old: Placement) -> Steps[Placement | None]:
        """Return the member on the cards that it had, or else on any free room."""
        member, node, namespace = old.member, old.claim.node, self.workload.namespace
        yield
        if not trial.cluster.objection(member.requirements, node):
            usage = trial.accounts.node_usage(node, trial.accounts.headroom(namespace, member.demand.traits))
            grants = fit(old.pinned(), usage, trial.planner.vendors, SearchBudget(TRIAL_LOOKS))
            if not isinstance(grants, Refusal):
                return trial.placement(namespace, member, node, grants)
        return (yield from trial.best_placement(namespace, member, trial.nodes_for(member) & self.domain))
