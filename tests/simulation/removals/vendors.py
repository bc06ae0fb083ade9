"""The safeguards in the model and in the vendors' quota rules."""

from itertools import accumulate

from tests.simulation.removal import Removal
from tonnage.model.devices import Grant


def _grant_half_the_memory(ask, card, memory, cores):
    return Grant(ask.container, ask.role, ask.vendor, card, memory // 2, cores, tags=ask.tags)


def _runs_that_may_end_inside_a_word(words):
    return frozenset(run for first in range(len(words)) for run in accumulate("".join(words[first:])))


REMOVALS = [
    Removal("grant-is-whole", "anything", {"tonnage.model.devices.Ask.grant": _grant_half_the_memory}),
    Removal(
        "terminating-counts",
        "anything",
        {
            "tonnage.model.objects.Pod.deleted_before_binding": property(
                lambda pod: pod.metadata.deletion_timestamp is not None
            )
        },
    ),
    Removal(
        "uncapped-slice-costs-cores",
        "quotas",
        {"tonnage.vendors.quota_charges.QuotaCharges._with_billed_cores": lambda self, grant, cards: grant},
    ),
    Removal(
        "scope-is-kept",
        "narrowed-quotas",
        {"tonnage.model.scopes._was_granted_without_deadline": lambda annotations: False},
    ),
    Removal(
        "model-by-whole-words",
        "narrowed-quotas",
        {"tonnage.model.scopes._runs_of_whole_words": _runs_that_may_end_inside_a_word},
    ),
    Removal(
        "idle-slot-is-kept",
        "unseen-use",
        {"tonnage.model.charge._keep_idle_slots": lambda loads, grants: None},
    ),
]
