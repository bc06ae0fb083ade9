"""Whom an answer is for, which decides whose names it may hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Audience:
    """A caller who has been found to have the right to list pods."""

    namespace: str  # the one that is asked about; empty for all
    sees_all: bool  # it may list pods in every namespace

    def may_see(self, namespace: str) -> bool:
        """Return whether an answer may name this namespace, or anything in it."""
        return self.sees_all or (bool(namespace) and namespace == self.namespace)


OPERATOR = Audience("", sees_all=True)
