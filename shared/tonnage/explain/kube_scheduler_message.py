"""Reads the message that kube-scheduler leaves on a pod that it could not place.

That message mixes kube-scheduler's reasons with Tonnage's, and nothing else records them. Tonnage's are known
by their reason codes and skipped, so their wording is free to change within the rules in
`tonnage.model.refusal_messages`.
"""

import re

from tonnage.api.explain import Objection
from tonnage.model.reasons import Reason

_OPENING = re.compile(r"0/\d+ nodes are available: ")
# kube-scheduler's closing remarks, that neither freeing resource claims nor evicting would help.
_POSTSCRIPT = re.compile(
    r"\.?,? ?(no new claims to deallocate|still not schedulable|preemption:).*|\.\Z", re.S
)
_CODE = "|".join(Reason)
# The brackets after one of our reason codes. What is inside them could be taken for further items.
_DETAILS = re.compile(rf"((?:{_CODE})[^(),]{{0,40}}) \([^()]*\)")
_ITEM = re.compile(r"(?:\A|, )(\d{1,9}) ")
_OURS = re.compile(rf"(?:{_CODE})\b")


def objections(message: str) -> tuple[list[Objection], bool]:
    """Return kube-scheduler's own reasons, and whether it left any node for Tonnage to refuse."""
    if (opening := _OPENING.match(message)) is None:
        return [], True
    about_pod, *items = _ITEM.split(
        _DETAILS.sub(r"\1", _POSTSCRIPT.sub("", message[opening.end() :], count=1))
    )
    all_objections = [
        Objection(reason, int(count)) for count, reason in zip(items[::2], items[1::2], strict=True)
    ]
    theirs = [objection for objection in all_objections if not _OURS.match(objection.reason)]
    return ([Objection(about_pod, 0)] if about_pod else []) + theirs, len(theirs) < len(all_objections)
