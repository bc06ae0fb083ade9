"""The services that `tonnage run` knows and the local stack starts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Service:
    """One of Tonnage's services, and how the local stack runs it."""

    name: str
    https: bool = False
    # The agent needs a real kubelet, so the local stack gives it an identity and does not start it.
    started: bool = True

    @property
    def module(self) -> str:
        """The name of the module that holds the service's `serve` function."""
        return f"tonnage_{self.name}.main"


SERVICES = {
    service.name: service
    for service in (
        Service("accounting"),
        Service("scheduler"),
        Service("admission", https=True),
        Service("refit", https=True),
        Service("topology"),
        Service("view", https=True),
        Service("agent", started=False),
    )
}
STARTED = {name: service for name, service in SERVICES.items() if service.started}
# The console has no identity, in Kubernetes or on the bus, and the local stack does not start it.
RUNNABLE = {**SERVICES, "console": Service("console", started=False)}
