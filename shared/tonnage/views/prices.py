"""Puts prices on card-hours, in exact decimals."""

import re
from collections.abc import Mapping, Sequence
from decimal import Context, Decimal, localcontext

from msgspec.structs import replace

from tonnage.model.errors import Invalid, quoted
from tonnage.views.card_hours import DIMENSIONS, CardHours, Dimension, Hours

# Stands for every model that no other name matches.
ANY_MODEL = "*"

_PRICE = re.compile(r"\d{1,9}(\.\d{1,9})?|\.\d{1,9}", re.ASCII)
_WORD = re.compile(r"[^\W_]+")
# More digits than any product or sum here can have.
_EXACT = Context(prec=60)


def read_price(model: str, text: str) -> Decimal:
    """Return the price of one card-hour of a model, or raise `Invalid`."""
    if model != ANY_MODEL and not _words(model):
        raise Invalid(f"{quoted(model)} names no model; write {ANY_MODEL} for every other model")
    if not _PRICE.fullmatch(text.strip()):
        raise Invalid(
            f"the price of {quoted(model)} is {quoted(text)}; write a number such as 2.50, with no sign, "
            "comma or currency, and at most nine digits on either side of the point"
        )
    return Decimal(text.strip())


def price_of(model: str, prices: Mapping[str, Decimal]) -> Decimal | None:
    """Return the price whose name has the most of the model's words, and no other. So A10 is not an A100."""
    matching = {name: len(_words(name)) for name in prices if _matches(name, model)}
    most = max(matching.values(), default=0)
    best = sorted(name for name, count in matching.items() if count == most)
    if len({prices[name] for name in best}) > 1:
        names = " and ".join(map(quoted, best))
        raise Invalid(f"the prices of {names} each fit {quoted(model)}; give that model a price of its own")
    return prices[best[0]] if best else prices.get(ANY_MODEL)


def with_prices(report: CardHours, prices: Mapping[str, Decimal], by: Sequence[Dimension]) -> CardHours:
    """Return a report that is divided by `by` and by model as one divided by `by` alone, with costs."""
    found = {model: price_of(model, prices) for model in sorted({row.model for row in report.rows})}
    known = {model: price for model, price in found.items() if price is not None}
    groups: dict[tuple[str, ...], list[Hours]] = {}
    for row in report.rows:
        groups.setdefault(tuple(getattr(row, dimension) for dimension in by), []).append(row)
    with localcontext(_EXACT):
        rows = [_sum(groups[key], dict(zip(by, key, strict=True)), known) for key in sorted(groups)]
        total = _sum(report.rows, {}, known)
    unpriced = [model for model in found if model not in known]
    names = (name for name in prices if name != ANY_MODEL)
    unmatched = [name for name in names if not any(_matches(name, model) for model in found)]
    return replace(
        report, by=list(by), rows=rows, total=total, prices=known, unpriced=unpriced, unmatched=unmatched
    )


def _sum(rows: Sequence[Hours], names: Mapping[Dimension, str], prices: Mapping[str, Decimal]) -> Hours:
    def total(field: str) -> float:
        return float(sum(Decimal(str(getattr(row, field) or 0)) for row in rows))

    cost = None
    if all(row.model in prices for row in rows):
        cost = sum((Decimal(str(row.granted)) * prices[row.model] for row in rows), Decimal(0))
    day, namespace, queue, model = (names.get(dimension, "") for dimension in DIMENSIONS)
    measured = total("measured")
    return Hours(
        day=day,
        namespace=namespace,
        queue=queue,
        model=model,
        granted=total("granted"),
        measured=measured,
        used=total("used") if measured else None,
        memory_used=total("memory_used") if measured else None,
        # In this form it is never written with an exponent, unless it is below a millionth.
        cost=None if cost is None else Decimal(format(cost.normalize(), "f")),
    )


def _matches(name: str, model: str) -> bool:
    return bool(words := _words(name)) and words <= _words(model)


def _words(name: str) -> set[str]:
    return set(_WORD.findall(name.casefold()))
