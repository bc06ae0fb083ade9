"""Kubernetes quantities."""

from fractions import Fraction

import pytest

from tonnage.model.errors import Invalid
from tonnage.model.quantity import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3000", 3000), (3000, 3000), ("3k", 3000), ("3e3", 3000), ("3E+3", 3000), ("+3.k", 3000)],
        *[("1Ki", 1024), ("1.5Ki", 1536), ("16Gi", 2**34), ("1E", 10**18), ("1Ei", 2**60)],
        *[("500m", Fraction(1, 2)), (".5", Fraction(1, 2)), ("-1", -1)],
    ],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "k", "3K", "1ki", "4GB", "3 k", "3\n", "1_000", "1/2", "\u0663", "1e999999999", "9" * 5000]
)
def test_what_is_not_a_quantity(text):
    with pytest.raises(Invalid, match="is not a quantity"):
        parse_quantity(text)
