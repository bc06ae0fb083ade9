"""Joins the parts of this package."""

from tonnage_view.sources import Sources
from tonnage_view.usage import card_hours, idle
from tonnage_view.usage.clock import Clock
from tonnage_view.usage.recorder import Recorder
from tonnage_view.usage.store import Store


class Usage:
    """The recorder, which the service must run, and the routes of `usage` and `idle`."""

    def __init__(self, sources: Sources) -> None:
        store, clock = Store(sources.kube, sources.settings.view.lease_namespace), Clock()
        self.recorder = Recorder(sources, store, clock)
        self.routes = [*card_hours.routes(store, clock), *idle.routes(sources)]
