"""The safeguards in the rules that the scheduler and the writer share: evictions, and a gang's domain."""

from tests.simulation.removal import Removal

EVICTION = "tonnage.accounts.eviction"

REMOVALS = [
    Removal("gang-keeps-to-domain", "gangs", {"tonnage.accounts.gang_domain.required_keys": lambda gang: []}),
    Removal(
        "only-lower-is-evicted",
        "preemption",
        {f"{EVICTION}.outranks": lambda priority, victim_priority: priority >= victim_priority},
    ),
    Removal("never-is-honoured", "preemption", {f"{EVICTION}.may_preempt": lambda spec: True}),
    Removal("gang-is-a-victim-whole", "preemption", {f"{EVICTION}.evicted_with_gang": lambda victim: False}),
    Removal("only-a-surplus-goes-singly", "preemption", {f"{EVICTION}._surplus": lambda *_: 1}),
]
