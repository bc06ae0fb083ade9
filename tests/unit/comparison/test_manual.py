from pathlib import Path

from tests.comparison.rules.catalogue import RULES


def test_every_excused_difference_is_in_the_migration_guide():
    text = (Path(__file__).parents[3] / "docs/reference/hami-differences.md").read_text()

    assert [rule.name for rule in RULES if f"`{rule.name}`" not in text] == []
