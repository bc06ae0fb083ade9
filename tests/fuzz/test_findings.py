"""Inputs that once broke a target."""

import pytest

from tests.fuzz.target import all_targets

TARGETS = all_targets()
WHOLE, DIVIDED = TARGETS["journal_batch"].seeds
HUGE = b"18446744073709551616"

ACCEPTED = {
    "a limit far below zero": ("quantity", b"-9223372036854775807"),
    "a card whose size has ten digits": (
        "registration",
        b"vendor cambricon\ncambricon.com/mlu.smlu.vmemory 2147483647",
    ),
}
REFUSED = {
    "a number past Python's limit": ("simulated_plugin", b"a,NVIDIA,1," + b"9" * 5000),
    "a device too long to quote": ("simulated_plugin", b"9" * 20_000),
    "an escape past Unicode": ("settings_file", b'"\\UFFFFFFFF"'),
    "half of a surrogate pair": ("settings_file", b'log: {level: "\\ud800"}'),
    "a variable that is not UTF-8": ("environment", b"TONNAGE_LOG__LEVEL \xed"),
    "a key too long to quote": ("environment", b'TONNAGE_DEVICES__CUSTOM [{"%s": 1}]' % (b"a" * 20_000)),
    "a container's name too long to repeat": (
        "explain_request",
        TARGETS["explain_request"].seeds[0].replace(b'"app"', b'"%s"' % (b"a" * 250_000)),
    ),
    "a card past 64 bits": ("journal_batch", WHOLE.replace(b'"cores":100', b'"cores":' + HUGE)),
    "a load past 64 bits": ("journal_batch", WHOLE.replace(b'1,"memory":9000', b'1,"memory":' + HUGE)),
    "a grant past 64 bits": ("journal_batch", WHOLE.replace(b'a","memory":9000', b'a","memory":' + HUGE)),
    "an instance without end": ("journal_batch", DIVIDED.replace(b"[6,1]", b"[6,%s]" % HUGE)),
    "a node with no cards": (
        "journal_batch",
        b'{"epoch":1,"version":1,"changes":[{"kind":"node","name":"n1","inventory":{"cards":[]}}]}',
    ),
    "a relayed name that is none": (
        "relayed_payload",
        b'{"route":"generate","payload":{"nodes":[{"instances":{"i":","}}]}}',
    ),
}


@pytest.mark.parametrize(("name", "data"), ACCEPTED.values(), ids=ACCEPTED)
def test_it_is_accepted(name, data):
    assert TARGETS[name].accepts(data)


@pytest.mark.parametrize(("name", "data"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused(name, data):
    assert not TARGETS[name].accepts(data)
