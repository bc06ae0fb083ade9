"""A model of NATS and of the journal's stream, under nats-py's own JetStream and micro code."""

import asyncio
import json
from dataclasses import dataclass
from itertools import count

from nats import errors
from nats.js import JetStreamContext
from nats.nuid import NUID

from tests.simulation.weather import Pipe
from tonnage.api import subjects
from tonnage.api.accounting import Commit, Reserve
from tonnage.bus.accounting import SUBJECTS

# A single fault here ends a term.
_GENTLE = 0, 0, 0, 0.01, 0.05
_NUID = NUID()


@dataclass(slots=True)
class Message:
    subject: str
    data: bytes
    headers: dict | None
    reply: str
    _client: "Connection | None" = None


class Stream:
    def __init__(self):
        self.ids = []
        self.terms = {}  # by id: the subject that it came on
        self.marker_at = 0  # how many messages came before the last marker

    def append(self, headers):
        id_ = headers["Nats-Msg-Id"]
        if id_ in self.ids:
            return {"stream": "journal", "seq": self.ids.index(id_) + 1, "duplicate": True}
        term = self.terms[id_] = headers["term"]
        own = next((n for n in range(len(self.ids), 0, -1) if self.terms[self.ids[n - 1]] == term), 0)
        actual = {"Sequence": str(len(self.ids)), "Subject-Sequence": str(own)}
        for name, value in actual.items():
            if headers.get(f"Nats-Expected-Last-{name}", value) != value:
                return {"error": {"code": 400, "description": f"wrong last {name}"}}
        self.ids.append(id_)
        return {"stream": "journal", "seq": len(self.ids)}


_GRANTS = {SUBJECTS[Reserve], SUBJECTS[Commit]}


class Bus:
    def __init__(self, world):
        self.connections = []
        self.journal = None
        self.newest = None  # the connection that stored the last marker
        self.behind = None  # the connection whose requests reach it later than they reach the others
        self._world = world
        self._inboxes = {}
        self._numbers = count()

    def send(self, sender, subject, data, headers, reply=None):
        world = self._world
        if subject.startswith(subjects.EVENTS) or world.loop.now < sender.process.cut_off_until:
            return
        if subject.startswith(subjects.JOURNAL_APPEND.removesuffix("*")):
            subject, headers = subjects.JOURNAL_APPEND, headers | {"term": subject}
        if subject in self._inboxes:
            self._answer(*self._inboxes[subject], Message(subject, data, headers, ""))
            return
        gentle = subject not in (subjects.RESERVE, subjects.COMMIT, subjects.RELEASE, subjects.MOVE)
        fate = world.weather.fate(subject, *[_GENTLE] * gentle)
        self._inboxes[inbox := f"_INBOX.{next(self._numbers)}"] = reply, fate, sender
        for delay in fate.arrivals:
            world.loop.later(delay, self._arrive, sender, Message(subject, data, headers, inbox))
        if not gentle:
            world.faults.after_sending(sender.process, subject)

    def _answer(self, reply, fate, asker, message):
        def deliver():
            if not reply.done() and asker.reachable:
                reply.set_result(message)

        if fate.reply is not None:
            self._world.loop.later(fate.reply, deliver)

    def _arrive(self, sender, message):
        if message.subject.startswith("$JS.API."):
            answer = self._manage(message)
        elif message.subject == subjects.JOURNAL_APPEND:
            answer = self.journal and self._append(sender, message)
        elif listeners := [each for each in self.connections if message.subject in each.handlers]:
            # Writers are in no queue group, so each of them gets every request.
            for each in listeners:
                if each is self.behind and len(listeners) > 1:
                    self._world.loop.later(self._world.weather.while_(0.5), each.receive, message)
                else:
                    each.receive(message)
            self._world.weather.tally["request to two writers"] += (
                message.subject in _GRANTS and len(listeners) > 1
            )
            return
        else:
            answer = None
        reply = answer and Message(message.reply, json.dumps(answer).encode(), None, "")
        self._answer(*self._inboxes[message.reply], reply)

    def _manage(self, message):
        verb, name = message.subject.split(".")[3:]
        if name == subjects.JOURNAL_STREAM and self.journal is None:
            if verb != "CREATE":
                return {"error": {"code": 404, "description": "stream not found"}}
            self.journal = Stream()
        last = len(self.journal.ids) if self.journal else 0
        state = {"messages": last, "bytes": 0, "first_seq": 1, "last_seq": last, "consumer_count": 0}
        return {"config": {"name": name, "num_replicas": 1}, "state": state}

    def _append(self, sender, message):
        ack = self.journal.append(message.headers)
        if "error" in ack or ack.get("duplicate"):
            return ack
        if json.loads(message.data)["epoch"] == 0:
            self.newest, self.journal.marker_at = sender, ack["seq"] - 1
            self._world.checker.unseen.marker_stored()
            self._world.weather.tally["marker"] += 1
        batch = Message(subjects.JOURNAL_FEED, message.data, None, "")
        for each in self.connections:
            if batch.subject in each.handlers:
                fate = self._world.weather.fate(batch.subject, (0, 0, 0.02, 0.2))
                if not fate.trouble:
                    each.feed.send(each.receive, batch)
                for delay in fate.arrivals if fate.trouble else ():
                    self._world.loop.later(delay, each.receive, batch)
        return ack


class Connection:
    """As much of nats-py's client as the services use."""

    max_payload = 1 << 20
    _nuid = _NUID

    def __init__(self, world, process):
        self.process = process
        self.handlers = {}
        self.stats = {"reconnects": 0}
        self.feed = Pipe(world.loop, world.weather, "the feed's lag")
        self._world = world
        self._away_until = 0.0
        world.bus.connections.append(self)

    @property
    def is_connected(self):
        return self in self._world.bus.connections and self._world.loop.now >= self._away_until

    @property
    def reachable(self):
        return self.is_connected and self._world.loop.now >= self.process.cut_off_until

    def interrupt(self, seconds):
        self._away_until = self._world.loop.now + seconds
        self.stats["reconnects"] += 1

    def close(self):
        if self in self._world.bus.connections:
            self._world.bus.connections.remove(self)

    def receive(self, message):
        if self.reachable:
            own = Message(message.subject, message.data, message.headers, message.reply, self)
            self._world.loop.spawn(self.handlers[message.subject](own), self.process.host)

    def jetstream(self, **options):
        return JetStreamContext(self, **options)

    async def subscribe(self, subject, queue="", cb=None, **_):
        self.handlers[subject] = cb

    async def flush(self):
        await asyncio.sleep(self._world.weather.moment())

    async def publish(self, subject, payload=b"", headers=None):
        self._send(subject, payload, headers)

    async def request(self, subject, payload=b"", timeout=0.5, headers=None):
        self._send(subject, payload, headers, reply := self._world.loop.create_future())
        try:
            async with asyncio.timeout(timeout):
                message = await reply
        except TimeoutError:
            raise errors.TimeoutError from None
        if message is None:
            raise errors.NoRespondersError
        return message

    def _send(self, *message):
        if not self.is_connected:
            raise errors.OutboundBufferLimitError
        self._world.bus.send(self, *message)
