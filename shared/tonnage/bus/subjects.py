"""Every NATS subject and stream. docs/messages.md describes them."""

RESERVE = "tonnage.accounting.reserve"
COMMIT = "tonnage.accounting.commit"
RELEASE = "tonnage.accounting.release"
MOVE = "tonnage.accounting.move"
CHECK = "tonnage.accounting.check"
QUERY = "tonnage.accounting.query"
PLACE = "tonnage.scheduler.place"
EXPLAIN = "tonnage.scheduler.explain"
TOPOLOGY_RECONCILE = "tonnage.topology.reconcile"
TOPOLOGY_GRAPH = "tonnage.topology.graph"
TOPOLOGY_PLAN = "tonnage.topology.plan"
TOPOLOGY_RELAY = "tonnage.topology.relay"

JOURNAL_STREAM = "TONNAGE_JOURNAL"
# The last token names the writer's term.
JOURNAL_APPEND = "tonnage.journal.append.*"
JOURNAL_FEED = "tonnage.journal.feed.*"

EVENTS_STREAM = "TONNAGE_EVENTS"
EVENTS = "tonnage.events"
