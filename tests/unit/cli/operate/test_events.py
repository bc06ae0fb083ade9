"""Which events `tonnage events` prints."""

import json

import pytest

from tonnage.views.events import EventFilter
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.events import filter_of


@pytest.mark.parametrize(
    ("options", "taken"),
    [
        (("ml/p", "", "", ""), True),
        (("p", "", "n*", "claim"), True),
        (("", "ml", "", "claim.bound"), True),
        (("web/p", "", "", ""), False),
        (("pp", "", "", ""), False),
        (("", "", "m*", ""), False),
        (("", "", "", "claim.b"), False),
    ],
)
def test_events_are_picked(options, taken):
    event = {"event": "claim.bound", "namespace": "ml", "pod": "p", "node": "n1", "later": 1}

    picked = filter_of(*options).match(json.dumps(event).encode())

    assert picked == (event if taken else None)


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"event": 1}', b'{"event": "\xff"}', b'{"a":' + b"[" * 10**5], ids=len
)
def test_what_is_no_event_is_passed_over(content):
    assert EventFilter().match(content) is None


@pytest.mark.parametrize(("pod", "namespace"), [("ml/", ""), ("/p", ""), ("ml/p", "web")])
def test_a_pod_named_two_ways_is_refused(pod, namespace):
    with pytest.raises(CommandError, match="--pod"):
        filter_of(pod, namespace, "", "")


def test_a_misspelt_kind_is_refused():
    with pytest.raises(CommandError, match="claim, pod"):
        filter_of("", "", "", "claims")
