"""Each safeguard, as the edits that would take it away: (file, its text, what replaces that)."""

REQUESTS, PODS, MOVES = "ledger/requests.py", "ledger/pods.py", "ledger/moves.py"
JOURNAL, REPLICA = "bus/journal.py", "bus/replica.py"
TERM, JANITOR, SETTLER = "tonnage_accounting/term.py", "janitor.py", "settler.py"
BINDER, LOCKS, RECOUNT = "binder.py", "tonnage_scheduler/locks.py", "ledger/recount.py"
GANGS, EARMARKS, VICTIMS = "ledger/gangs.py", "ledger/earmarks.py", "ledger/victims.py"
MUSTER, PREEMPTOR, ROUNDS = "muster.py", "preemptor.py", "tonnage_scheduler/rounds.py"


def never(file, condition):
    return file, condition, "False"


_NO_OWN_SUBJECT = JOURNAL, "if self.epoch:", "if False:"
_NO_SEQUENCE = JOURNAL, ', "Nats-Expected-Last-Sequence": str(self._sequence)', ""

_COMMIT = "reply = await self.accounts.commit(meta.uid, job.node, meta.version)\n"
_COMMIT += "        if reply.refused in (Refused.NO_HOLD"
_REUSE = "if (held := self._claim(job)) and held.version and held.node == job.node: "
_REUSE += "return Reply(claim=held, cards=self.replica.planner.books.nodes[job.node].cards)"
_UNMOVE = (
    "claim = replace(claim, state=State.BOUND, target=(), cards=held(claim.grants, init_done=claim.shrunk))"
)
_FIT = "books.site(node, books.room(pod.namespace, traits))"
_TAKE = "await self.locks.take(job.node, job.pod.metadata, demand)"
_POST = "await self._post(job, self._b"
_LOAD = "versions = {kind: await self._load(kind) for kind in _PATHS}"
_SETTLE = "self._kube.patch(path, patch, Pod, background=True)"
_LEARN = "self._writer.learn(Seen(current))"
_NAMED = "ledger.named_by(self._janitor.locks)"
_LIST = "list_all(self._kube, _PATHS[kind], kind"
_UNSEATED = "return _unseated(member, grants)"
_SEATED = "    for member in members:\n        desk.terms"
_FOLLOW = "_beyond(hold(books, desk.vendors.tariff, request, old.grants), victims)"
_UNGROWN = "replace(old, victims=tuple(each.uid for each in victims))"
_ANY_DOMAIN = "ledger/desk.py", "gang is None or not gang.required", "True"
_ANY_VIEW = PODS, "view.version <= claim.version", "view.version < claim.version"

# By the plot whose seeds are tried.
_BY_PLOT = {
    "anything": {
        "writer-fits-cards": [
            (REQUESTS, _FIT, "Site(books.nodes.get(node), {}, books.room(pod.namespace, traits))")
        ],
        "writer-checks-quota": [(REQUESTS, _FIT, "books.site(node, ())")],
        "grant-is-whole": [
            ("model/devices.py", "card, memory, cores, tags", "card, memory // 2, cores, tags")
        ],
        "terminating-counts": [
            ("model/objects.py", "not self.spec.node_name and self.metadata.del", "self.metadata.del")
        ],
        "epoch-reloads-replica": [(REPLICA, 'raise _OutOfStep("a new writer has begun")', "continue")],
    },
    "late-bindings": {
        "holds-expire": [(REQUESTS, 'desk.drop(uid, "the hold expired")', "pass")],
        "reserve-keeps-binding": [never(REQUESTS, "old is not None and old.state is State.BINDING")],
        "reserve-keeps-bound": [
            never(REQUESTS, "claim is not None and claim.state in (State.BOUND, State.MOVING)"),
            (REQUESTS, "desk.terms[old.uid].demand", "old.uid in desk.terms and desk.terms[old.uid].demand"),
        ],
        "binding-outlasts-time": [(REQUESTS, "desk.books.claims[uid].state is State.HELD", "True")],
        "binding-outlasts-release": [(REQUESTS, "if claim.state is State.BINDING:", "if False:")],
        "overdue-is-settled": [(SETTLER, "self._jobs.start(pod.uid, partial(self.settle, pod))", "pass")],
        "settle-by-writing": [
            (SETTLER, _SETTLE, "self._kube.get(path, Pod)"),
            (SETTLER, _LEARN, f"self._writer.ledger._desk.pods.pop(pod.uid, None); {_LEARN}"),
            _ANY_VIEW,
        ],
        "binding-names-version": [(BINDER, '"resourceVersion": job.pod.metadata.resource_version,', "")],
    },
    "changing-pods": {
        "commit-for-each-binding": [(BINDER, _COMMIT, f"{_REUSE}\n        {_COMMIT}")],
        "highest-version-kept": [(REQUESTS, "max(claim.version, request.version)", "request.version")],
        "only-newer-view-settles": [_ANY_VIEW],
        "stamp-follows-version": [(LOCKS, " and view.locks[key].version >= pod.version", "")],
        "stamp-never-lowered": [(LOCKS, ".version >= pod.version", ".version == pod.version")],
    },
    "late-moves": {
        "move-holds-new-cards": [(MOVES, "covering(claim.cards, cards)", "claim.cards")],
        "move-holds-old-cards": [(MOVES, "covering(claim.cards, cards)", "cards")],
        "move-charges-larger-quota": [(MOVES, "quota=quota,", "")],
        "move-outlasts-release": [
            (
                REQUESTS,
                "desk.moves[request.uid] = now",
                f'del desk.moves[claim.uid]; {_UNMOVE}; desk.put(claim, "")',
            ),
            (REQUESTS, "_WHY = {", "from tonnage.model.charge import peak\n_WHY = {"),
        ],
        "one-move-at-a-time": [(MOVES, "if claim.state is State.MOVING:", f"{_UNMOVE}\n    if False:")],
        "refit-names-version": [("segments.py", '"resourceVersion": str(move.version), ', "")],
        "allocated-cannot-move": [
            never("segments.py", "waiting[index : index + 1] != [granted[index]]"),
            (MOVES, "if seen.allocated:", "if False:"),
        ],
    },
    "stale-views": {
        "older-view-ignored": [
            never(PODS, "(before is not None and before.version >= pod.metadata.version)")
        ],
        "deletion-remembered": [(PODS, "if uid in desk.gone or", "if")],
    },
    "takeover-in-flight": {
        "nodes-before-pods": [(TERM, "for kind in _PATHS}", "for kind in reversed(_PATHS)}")],
        "consistent-lists": [(TERM, _LIST, _LIST + ', {"resourceVersion": "0"}')],
        "locked-pods-settled": [(TERM, _NAMED, "[]")],
        "lockless-pods-settled": [(TERM, "ledger.bindable_without_lock()", "[]")],
        "lock-before-commit": [(BINDER, _TAKE, "pass"), (BINDER, _POST, f"{_TAKE}; {_POST}")],
    },
    "takeover-in-a-move": {
        "bound-pods-settled-too": [(TERM, _NAMED, f"[each for each in {_NAMED} if not each[1].node]")],
        "edit-never-lowers": [(RECOUNT, "grants = known or raised", "grants = stated")],
        "unreadable-is-withheld": [(RECOUNT, "loads = held(possible, init_done=shrunk)", "loads = {}")],
    },
    "two-writers": {
        "marker-before-lists": [
            (TERM, _LOAD, ""),
            (TERM, "await self._journal.open(", f"{_LOAD}; await self._journal.open("),
        ],
    },
    "a-writer-returns": {
        "answer-after-ack": [("tonnage_accounting/writer.py", "await self._journal.confirm()", "pass")],
        "fence": [_NO_OWN_SUBJECT, _NO_SEQUENCE],
        "fence-on-own-subject": [_NO_OWN_SUBJECT],
        "failed-append-ends-term": [
            (JOURNAL, 'raise Fenced(f"an append failed: {error}") from error', "return")
        ],
        "reconnect-ends-term": [never(JOURNAL, 'self._client.stats["reconnects"] != self._reconnects')],
        "lapsed-lease-ends-term": [never(JOURNAL, "not self._in_office()")],
    },
    "lost-news": {
        "relist-finds-deletions": [(PODS, "uid not in present and view.version <= version", "False")],
        "gap-reloads-replica": [
            (REPLICA, 'raise _OutOfStep("part of the journal was missed")', "self._version = before")
        ],
    },
    "contested-locks": {
        "node-lock": [(BINDER, _TAKE, "pass")],
        "lock-by-swap": [(LOCKS, '"resourceVersion": str(view.version), ', "")],
        "unlock-by-swap": [(JANITOR, '"resourceVersion": locked.node_version, ', "")],
        "spent-lock-cleared": [(JANITOR, "return spent(lock, node, pod) if pod else None", "return None")],
        "vanished-pods-lock-stands": [(JANITOR, "_VANISHED_SECONDS = 2.0", "_VANISHED_SECONDS = 0")],
    },
    "abandoned-locks": {
        "idle-lock-investigated": [
            (JANITOR, "self._jobs.start(node, partial(self._investigate, node, locked))", "pass")
        ],
        "settle-before-unlock": [(JANITOR, "pod = await self._settler.settle(named)", "pass")],
    },
    "reused-names": {
        "name-is-not-uid": [
            (SETTLER, "(current is None or current.metadata.uid != pod.uid)", "current is None")
        ],
    },
    "quotas": {
        "uncapped-slice-costs-cores": [
            ("vendors/tariff.py", "                if grant.cores\n", "                if True\n")
        ],
        "waiting-pods-woken": [("waker.py", "{keys.WOKEN: uuid4().hex}", "{}")],
        "each-wake-differs": [("waker.py", "uuid4().hex", '"yes"')],
    },
    "gangs": {
        "gang-waits-for-all": [
            ("ledger/commands.py", " != gang.size:", " > gang.size:"),
            (MUSTER, "size = next(iter(gangs)).size if gangs else 1", "size = 1"),
            (REQUESTS, ">= gang.size", ">= 1"),
        ],
        "all-or-none": [
            (GANGS, _UNSEATED, "continue"),
            (
                GANGS,
                _SEATED,
                "    for member in (m for m in members if m.uid in claims):\n        desk.terms",
            ),
            (ROUNDS, 'raise Unavailable(f"member {meta.name} holds no cards")', "return"),
            (REQUESTS, ">= gang.size", ">= 1"),
        ],
        "seats-resumed": [(TERM, "self._writer.learn(self._resume)", "pass")],
        "seat-outlasts-release": [never(REQUESTS, "desk.books.begun(claim.namespace, claim.gang)")],
        "seat-outlasts-filter": [(REQUESTS, "max(terms.deadline, earlier.deadline)", "terms.deadline")],
        "gang-keeps-to-domain": [("placement/domains.py", "(gang.required, level)", "(level,)"), _ANY_DOMAIN],
        "member-rejoins-domain": [(MUSTER, "nearby(member, anchors)", "nearby(member, ())"), _ANY_DOMAIN],
        "members-woken": [
            ("tonnage_scheduler/gangs.py", "await nudge(self.rounds.kube, recruit.pod.metadata)", "pass")
        ],
    },
    "preemption": {
        "commit-waits-for-victims": [(REQUESTS, "if claim.victims:", "if False:")],
        "earmark-grows": [(EARMARKS, _FOLLOW, f"{_UNGROWN} if victims else {_FOLLOW}")],
        "only-lower-is-evicted": [
            (VICTIMS, "priority < self.priority", "priority <= self.priority"),
            (EARMARKS, "victim.priority >= priority", "victim.priority > priority"),
        ],
        "never-is-honoured": [
            (PREEMPTOR, ' and e.pod.spec.preemption_policy != "Never"', ""),
            never(EARMARKS, "not seen.preempts"),
        ],
        "gang-is-a-victim-whole": [
            never(VICTIMS, "claim.gang and not claim.leaving"),
            never(EARMARKS, "v.gang and not v.leaving"),
        ],
        "earmark-noted": [("ousting.py", "await self._note(earmark_note(own))", "pass")],
        "earmark-resumed": [never("ledger/notes.py", "keys.EARMARK in notes")],
        "eviction-names-uid": [("kube/client.py", '"preconditions": {"uid": uid}, ', "")],
    },
    "narrowed-quotas": {
        "new-quota-prices-claims": [
            never(
                "ledger/quotas.py",
                "any((before | lowest)[account].of for account in before.keys() ^ lowest.keys())",
            )
        ],
        "move-is-priced": [(MOVES, "claim = desk.priced(claim)", "pass")],
        "scope-is-kept": [
            never("model/scopes.py", "annotations.get(keys.GRANTED_SCOPE) == _GRANTED_WITHOUT_DEADLINE")
        ],
        "model-by-whole-words": [
            ("model/scopes.py", "accumulate(words[first:])", 'accumulate("".join(words[first:]))')
        ],
    },
    "unseen-use": {
        "deleted-pod-stays-charged": [
            (PODS, "self._deletions.pod_vanished(meta.uid, known, claims, now)", "pass")
        ],
        "deletion-record-is-read": [never("ledger/deletions.py", "record != before.get(uid)")],
        "idle-slot-is-kept": [("model/charge.py", "- load.slots)) > 0", "- load.slots)) > 1000")],
        "init-is-charged-again": [
            (
                RECOUNT,
                "shrunk = pod.shrunk and not _is_metered(pod, cards)",
                "shrunk = pod.shrunk or bool(earlier and earlier.shrunk)",
            )
        ],
    },
}

REMOVALS = {name: edits for some in _BY_PLOT.values() for name, edits in some.items()}
PLOT_FOR = {name: plot for plot, some in _BY_PLOT.items() for name in some}
