"""The room that filter keeps for a Binding's annotations is enough for every vendor."""

import msgspec
import pytest

from tests.support.vendors import MANY, ROWS
from tests.unit.vendors.bench import EVERY_VENDOR, Bench, plain
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage_scheduler.binding.annotation_size import binding_size

# Some vendors' card ids start with the node's name, and this is the longest there can be.
NODE = "n" * 253
# The node's name, two times, the phase and the quota scopes, which the binder adds to the vendor's keys.
BINDERS_OWN = len(NODE) + 256


@pytest.mark.parametrize("name", ROWS)
def test_a_binding_is_no_larger_than_filter_allows_for(name):
    row = ROWS[name]
    inits = [row.container("c" * 63, many=True)]
    apps = [plain(f"plain-{number}") for number in range(500)]
    placed = Bench(row.node(NODE, MANY)).run(*apps, inits=inits, on=NODE)
    assert not placed.refusal
    pod = msgspec.convert(placed.pod, Pod)
    longest = max(len(grant.card) for grant in placed.claim.grants)

    written = sum(len(key) + len(value) for key, value in placed.written.items())

    assert written + BINDERS_OWN <= binding_size(pod, EVERY_VENDOR.demand(pod, Policy()), longest)
