"""Reads kube-scheduler's message on a pod that it could not place."""

import re

from tonnage.api.explain import Objection
from tonnage.model.reasons import Reason

_OPENING = re.compile(r"0/\d+ nodes are available: ")
# Its closing notes, that neither freeing resource claims nor evicting would help.
_POSTSCRIPT = re.compile(
    r"\.?,? ?(no new claims to deallocate|still not schedulable|preemption:).*|\.\Z", re.S
)
_CODE = "|".join(Reason)
_DETAILS = re.compile(rf"((?:{_CODE})[^(),]{{0,40}}) \([^()]*\)")
_ITEM = re.compile(r"(?:\A|, )(\d{1,9}) ")
_OURS = re.compile(rf"(\d+/\d+ )?({_CODE})\b")


def objections(message: str) -> tuple[list[Objection], bool]:
    """kube-scheduler's own reasons, and whether it left any node for us to refuse."""
    if (opening := _OPENING.match(message)) is None:
        return [], True
    about_pod, *items = _ITEM.split(
        _DETAILS.sub(r"\1", _POSTSCRIPT.sub("", message[opening.end() :], count=1))
    )
    found = [Objection(reason, int(count)) for count, reason in zip(items[::2], items[1::2], strict=True)]
    own = [each for each in found if not _OURS.match(each.reason)]
    return ([Objection(about_pod, 0)] if about_pod else []) + own, len(own) < len(found)
