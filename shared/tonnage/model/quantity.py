"""Kubernetes quantities, such as `3k` or `1Ki`."""

import re
from fractions import Fraction
from functools import lru_cache

from tonnage.model.errors import Invalid, quoted

_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
# The digit counts are bounded so that `1e999999999` costs nothing to refuse.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)


@lru_cache(maxsize=4096)
def parse_quantity(text: str | int) -> Fraction:
    """Return the exact value of a quantity. Raises `Invalid` if the text is not one."""
    match = _QUANTITY.fullmatch(str(text))
    if match is None:
        raise Invalid(f"{quoted(text)} is not a quantity")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (_SCALES[suffix] if exponent is None else Fraction(10) ** int(exponent))
