"""Every target, on the same inputs at every run. `make fuzz` searches for new ones."""

import random

import pytest

from tests.fuzz.mutation import mutated
from tests.fuzz.target import all_targets

TARGETS = all_targets()
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@each_target
def test_its_seeds_are_accepted(target):
    for seed in target.seeds:
        target.check(seed)


@each_target
def test_any_input_is_refused_or_keeps_its_properties(target):
    chance = random.Random(target.name)
    for _ in range(150 + 10 * len(target.seeds)):
        data = mutated(chance.choice(target.seeds), target.words, chance)
        try:
            target.accepts(data)
        except Exception as error:
            error.add_note(f"on the input {data!r}")
            raise
