"""What it means to take one safeguard away."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

from tests.simulation import removals


class Removal(NamedTuple):
    """One safeguard, and the careless functions that stand in for those which provide it.

    `replacements` is keyed by dotted name. A function is replaced in the module that calls it, and a method
    on its class. Seeds of the plot `plot` are the ones that are tried.
    """

    name: str
    plot: str
    replacements: dict[str, Callable]

    def apply(self):
        """Replaces the functions for the rest of this process's life."""
        # A careless ledger may well leave its lifecycle's table. The proof is a promise that is then broken.
        patch("tests.simulation.processes.check_lifecycle", lambda result: None).start()
        for name, replacement in self.replacements.items():
            patch(name, replacement).start()


def all_removals():
    """Every removal, by its safeguard's name."""
    modules = pkgutil.iter_modules(removals.__path__, f"{removals.__name__}.")
    return {each.name: each for module in modules for each in import_module(module.name).REMOVALS}
