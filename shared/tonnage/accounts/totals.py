"""The arithmetic of totals: what a card or a quota comes to as claims are charged and refunded."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from tonnage.model.devices import Load

Amount = TypeVar("Amount", int, Load)


def with_charge(
    totals: Mapping[str, Amount], charge: Mapping[str, Amount], zero: Amount
) -> dict[str, Amount]:
    """Return a copy of `totals` with one claim's charge added. A total of `zero` is left out."""
    updated = dict(totals)
    for name, amount in charge.items():
        if (total := updated.pop(name, zero) + amount) != zero:
            updated[name] = total
    return updated


def without_charges(
    totals: Mapping[str, Amount], charges: Iterable[Mapping[str, Amount]], zero: Amount
) -> dict[str, Amount]:
    """Return what `totals` would be if the pods with these charges left. A total of `zero` is left out.

    A real release, a what-if and a snapshot all refund through this function, so they cannot disagree.
    """
    updated = dict(totals)
    for charge in charges:
        for name, amount in charge.items():
            if (total := updated.pop(name, zero) - amount) != zero:
                updated[name] = total
    return updated
