"""What happens to messages. Each seed is harsh on a few kinds of them and kind to the rest."""

from collections import Counter
from dataclasses import dataclass

_RATES = 0, 0, 0, 0.03, 0.15, 0.4
_TROUBLES = "late", "late", "slow", "late reply", "lost", "lost reply", "repeated", "error", "error after"
_LONGEST = 9


@dataclass(frozen=True)
class Fate:
    arrivals: tuple[float, ...]  # the delay of each copy that arrives
    reply: float | None  # the delay of the reply, unless it is lost
    trouble: str = ""


class Weather:
    def __init__(self, loop, random, odds):
        self.stormy = True
        self.horizon = 0.0  # when the last thing that was put off has happened
        self.stalled_until = 0.0  # when the last watch whose request or reply was lost is given up
        self.leaderless_until = 0.0  # when kube-scheduler next has a leader
        self.behind = {}  # by kind: the seconds by which it lags, even in a calm
        self.tally = Counter()
        self._loop, self._random = loop, random
        self._latency = random.choice((0.001, 0.005, 0.03))
        self._plotted = {kind: each if isinstance(each, tuple) else (each,) for kind, each in odds.items()}
        self._rates = {kind: rate for kind, (rate, *_) in self._plotted.items()}
        self._harshness = random.choice((0, 0, 0.3)) if odds else 1

    def strikes(self, kind, rates=_RATES):
        if kind not in self._rates:
            self._rates[kind] = self._random.choice(rates) * (self._random.random() < self._harshness)
        return self.stormy and self._random.random() < self._rates[kind]

    def moment(self):
        return self._random.uniform(0, 2 * self._latency)

    def while_(self, longest=_LONGEST):
        delay = longest * self._random.random() ** 2
        self.horizon = max(self.horizon, self._loop.now + delay)
        return delay

    def lag(self, kind):
        return self.while_() if self.strikes(kind) else self.moment() + self.behind.get(kind, 0)

    def fate(self, kind, rates=_RATES):
        out, back = self.moment(), self.moment()
        if not self.strikes(kind, rates):
            return Fate((out,), back)
        trouble = self._random.choice(self._plotted.get(kind, ())[1:] or _TROUBLES)
        self.tally[f"message {trouble}"] += 1
        self.horizon = max(self.horizon, self._loop.now + 1.5)
        match trouble:
            case "late":
                return Fate((self.while_(),), back, trouble)
            case "late reply":
                return Fate((out,), self.while_(), trouble)
            case "slow":
                return Fate((self._random.random(),), back, trouble)
            case "slow reply":
                return Fate((out,), self._random.uniform(0, 1.5), trouble)
            case "lost":
                return Fate((), None, trouble)
            case "lost reply":
                return Fate((out,), None, trouble)
            case "repeated":
                return Fate((out, out + self._random.choice((0, self.while_()))), back, trouble)
        return Fate((out,), back, trouble)


class Pipe:
    """Delivers in order, so that one late item holds up all behind it."""

    def __init__(self, loop, weather, kind):
        self._loop, self._weather, self._kind = loop, weather, kind
        self._free_at = 0.0

    def send(self, deliver, *args):
        now = self._loop.now
        delay = self._weather.lag(self._kind) if now >= self._free_at else 0
        self._free_at = max(self._free_at + 1e-6, now + delay)
        self._loop.later(self._free_at - now, deliver, *args)
