"""Puts the names of pods, gangs and queues into an answer or a message, as far as its reader may know them.

Whatever could be of another namespace is named through here, so no finished sentence has to be searched.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

ANOTHER_POD = "a pod of another namespace"
# Stands for the queues that a tenant may not know. No object can have this name.
OTHER_QUEUES = "(others)"


@dataclass(frozen=True, slots=True)
class Naming:
    """Names things for the tenant of one namespace, or for an operator if `tenant` is empty."""

    tenant: str

    def shows(self, namespace: str) -> bool:
        """Return whether the reader may know the names in a namespace."""
        return self.tenant in ("", namespace)

    def pod(self, namespace: str, name: str) -> str:
        """Return a pod as NAMESPACE/POD, or else say only that it is another's."""
        return f"{namespace}/{name}" if self.shows(namespace) else ANOTHER_POD

    def pods(self, pods: Iterable[tuple[str, str]]) -> list[str]:
        """Return pods, given by namespace and name, as NAMESPACE/POD in order. Others' are as in `some`."""
        return self.some("pod", sorted(((pod[0], "/".join(pod)) for pod in pods), key=lambda each: each[1]))

    def some(self, noun: str, named: Iterable[tuple[str, str]]) -> list[str]:
        """Return the names that the reader may know, of things that are given by namespace and name.

        One entry counts the others, such as `3 pods of other namespaces`. It comes first, so that it is still
        there when the list is cut short.
        """
        every = list(named)
        shown = [name for namespace, name in every if self.shows(namespace)]
        if not (hidden := len(every) - len(shown)):
            return shown
        others = f"{hidden} {noun}s of other namespaces" if hidden > 1 else f"a {noun} of another namespace"
        return [others, *shown]

    def queue(self, name: str, tenants_queues: Container[str]) -> str:
        """Return a queue's name, or `OTHER_QUEUES` if the reader may not know it."""
        return name if not self.tenant or name in tenants_queues else OTHER_QUEUES


NAME_ALL = Naming("")
