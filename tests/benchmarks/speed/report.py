"""Prints each figure as it comes, and each ratio against its target."""

import time


class Report:
    def __init__(self):
        self.missed = 0
        self._began = time.monotonic()

    def row(self, title):
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        print(f"\n[{minutes:2}:{seconds:02}] {title}", flush=True)

    def figure(self, name, text):
        print(f"  {name:<8} {text}", flush=True)

    def cpu(self, seconds, each):
        spent = sorted(seconds.items(), key=lambda item: -item[1])
        parts = (f"{name} {1000 * amount:.2f}" for name, amount in spent if amount >= 5e-6)
        self.figure("", f"CPU ms a {each}: {', '.join(parts)}")

    def at_least(self, what, value, target):
        self._judge(what, value, f"at least {target:.3g}", value >= target)

    def at_most(self, what, value, target):
        self._judge(what, value, f"at most {target:.3g}", value <= target)

    def _judge(self, what, value, target, met):
        self.missed += not met
        self.figure("met" if met else "MISSED", f"{what}: {value:.2f} ({target})")
