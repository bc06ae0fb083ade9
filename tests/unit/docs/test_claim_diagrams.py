"""The manual's diagrams of a claim's life show exactly what the ledger's table allows."""

import re
from pathlib import Path

from tonnage.ledger.lifecycle import EVENTS, Cause, Stage, Transition

PAGE = (Path(__file__).parents[3] / "docs/internals/architecture.md").read_text()


def stage(name):
    return Stage.NONE if name == "[*]" else Stage(name.replace("_", " "))


def test_the_arrows_are_the_transitions_that_change_a_stage():
    diagrams = "".join(re.findall(r"```mermaid\nstateDiagram-v2\n(.*?)```", PAGE, re.S))
    drawn = {
        Transition(stage(source), Cause(cause), stage(target))
        for source, target, label in re.findall(r"(\S+) --> ([^\s:]+):? ?(.*)", diagrams)
        for cause in label.split(", ")
    }

    assert drawn == {transition for transition in EVENTS if transition.source is not transition.target}
