"""Reads a column of amounts, which may have a decimal point or comma, and groups of thousands."""

import re
from collections.abc import Sequence

from tonnage.model.errors import quoted
from tonnage_simulate.files import Row

# By decimal mark.
_FORMS = {
    mark: re.compile(
        rf"([0-9]{{1,12}}|[1-9][0-9]{{0,2}}(?:[{groups} '\u2019\u00a0\u202f][0-9]{{3}}){{1,3}})"
        rf"(?:[{mark}]([0-9]{{1,17}}))?(?:[eE]([-+]?[0-9]{{1,2}}))?"
    )
    for mark, groups in (".,", ",.")
}


def read_amounts(rows: Sequence[Row], column: str, maximum: int) -> list[float]:
    """Return each row's amount, from 0 to `maximum`.

    Whether 1,144 is over a thousand is decided by the other rows. If none decides it, it is refused.
    """
    texts = dict.fromkeys(row.cells.get(column, "") for row in rows)
    readings = {text: _readings(text) for text in texts}
    marks = {mark for each in readings.values() if len(each) == 1 for mark in each}
    amounts = []
    for row in rows:
        each = readings[text := row.cells.get(column, "")]
        values = {each[mark] for mark in (each.keys() & marks or each)}
        if len(values) > 1:
            raise row.error(
                f"{column} {quoted(text)} is ambiguous, since its mark could be a decimal one or could group "
                "thousands; format the column without groups, and with other than three decimals"
            )
        if not values or max(values) > maximum:
            raise row.error(f"{column} must be a number from 0 to {maximum}, not {quoted(text)}")
        amounts.append(values.pop())
    return amounts


def _readings(text: str) -> dict[str, float]:
    """Return the text's value under each decimal mark with which it is a number."""
    matches = ((mark, form.fullmatch(text)) for mark, form in _FORMS.items())
    return {
        mark: float(f"{''.join(filter(str.isdigit, match[1]))}.{match[2] or 0}e{match[3] or 0}")
        for mark, match in matches
        if match
    }
