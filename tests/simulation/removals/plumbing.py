"""The safeguards of the journal, the replicas and the Kubernetes client."""

from tests.simulation.removal import Removal

_JOURNAL, _REPLICA = "tonnage.bus.journal.Journal", "tonnage.bus.replica.Replica"
_ANY_SUBJECT = {"tonnage.bus.fence.expect_last_on_subject": lambda sequence: {}}
_ANY_SEQUENCE = {"tonnage.bus.fence.expect_last_in_stream": lambda sequence: {}}


def _skip(self):
    pass


def _carry_on_after_failure(journal, error):
    return journal._sequence


def _jump_the_gap(replica, start):
    replica._version = max(replica._version, start)


REMOVALS = [
    Removal("fence", "a-writer-returns", _ANY_SUBJECT | _ANY_SEQUENCE),
    Removal("fence-on-own-subject", "a-writer-returns", _ANY_SUBJECT),
    Removal(
        "failed-append-ends-term",
        "a-writer-returns",
        {f"{_JOURNAL}._end_term_after_failure": _carry_on_after_failure},
    ),
    Removal("reconnect-ends-term", "a-writer-returns", {f"{_JOURNAL}._check_never_reconnected": _skip}),
    Removal("lapsed-lease-ends-term", "a-writer-returns", {f"{_JOURNAL}._check_lease": _skip}),
    Removal("epoch-reloads-replica", "anything", {f"{_REPLICA}._reload_for_new_writer": _skip}),
    Removal("gap-reloads-replica", "lost-news", {f"{_REPLICA}._check_no_gap": _jump_the_gap}),
    Removal("eviction-names-uid", "preemption", {"tonnage.kube.client._only_if_uid": lambda uid: {}}),
]
