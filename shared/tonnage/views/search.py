"""Finds a gang, a pod, a namespace or a node by name, among those that an audience may see."""

from collections import Counter
from dataclasses import dataclass, field

from tonnage.model.claims import Claim
from tonnage.model.steps import Steps
from tonnage.views.audience import Audience
from tonnage.views.survey import Survey, batches


@dataclass
class Matches:
    """What has a name that was searched for."""

    pods: set[str] = field(default_factory=set)  # by UID
    holders: set[str] = field(default_factory=set)  # the nodes that those pods are on
    nodes: set[str] = field(default_factory=set)  # those whose own name matches
    names: Counter[str] = field(default_factory=Counter)  # the pods under each name that matches

    def add(self, claim: Claim, name: str) -> None:
        """Count a pod that matches as `name`."""
        self.pods.add(claim.uid)
        self.holders.add(claim.node)
        self.names[name] += 1


def gang_name(claim: Claim) -> str:
    """Return the name of a pod's gang as `tonnage explain` takes it, or "" if it is in none."""
    return claim.gang and f"{claim.namespace}/gang/{claim.gang}"


def search(survey: Survey, audience: Audience, text: str) -> Steps[Matches]:
    """Return what is named exactly `text` or, if nothing is, all whose name contains it, in any case.

    The names are NODE, NAMESPACE, NAMESPACE/gang/NAME and NAMESPACE/POD.
    """
    text, exact, partial = text.lower(), Matches(), Matches()
    for nodes in batches(list(survey.items())):
        for node_name, node in nodes:
            if text in node_name.lower():
                (exact if text == node_name.lower() else partial).nodes.add(node_name)
            for claim in node.shown_claims(audience):
                _match(claim, text, exact, partial)
        yield
    return exact if exact.pods or exact.nodes else partial


def _match(claim: Claim, text: str, exact: Matches, partial: Matches) -> None:
    pod, gang = f"{claim.namespace}/{claim.name}", gang_name(claim)
    # Each spelling, with the name that it stands for. The map writes a gang as NAMESPACE/NAME.
    spellings = [(claim.namespace, claim.namespace), (pod, pod)]
    if gang:
        spellings[1:1] = (gang, gang), (f"{claim.namespace}/{claim.gang}", gang)
    if containing := [each for each in spellings if text in each[0].lower()]:
        partial.add(claim, containing[0][1])
        if equal := [name for spelling, name in containing if len(spelling) == len(text)]:
            exact.add(claim, equal[0])
