"""A made-up past for the sample, so that `tonnage usage` and the console have days to show."""

from collections.abc import Iterator
from random import Random

from tonnage.api.view import USAGE_CONFIG_MAPS
from tonnage_cli.sample.contents import ROUNDS
from tonnage_cli.sample.work import Work
from tonnage_cli.simulation.fleet_file import MODELS
from tonnage_view.usage.core.amounts import DAY, Amounts, Key, add_to
from tonnage_view.usage.core.progress import Mark, Write
from tonnage_view.usage.core.record import with_write
from tonnage_view.usage.days import day_text
from tonnage_view.usage.store import config_map

DAYS = 45
# Counted from 1970, which began on a Thursday.
_WEEKEND = 2, 3


def past_records(today: int) -> Iterator[object]:
    """Yield the ConfigMaps of the days before `today`, in which the sample's work ran some of the time."""
    for day in range(today - DAYS, today):
        random = Random(day)
        totals = add_to({}, (_row(work, day, random) for works in ROUNDS for work in works))
        # The view's own first write has this number too, and a later time, so recording goes on from that.
        mark = Mark(1, (day + 1) * DAY)
        content = with_write(None, Write(day * DAY, totals, [], mark))
        yield config_map(f"{USAGE_CONFIG_MAPS}{day_text(day)}", mark, content)


def _row(work: Work, day: int, random: Random) -> tuple[Key, Amounts]:
    model, memory, _ = MODELS[work.model]
    on_duty = 1 if work.team == "serving" else random.uniform(0.55, 1) * (0.6 if day % 7 in _WEEKEND else 1)
    slice_time = work.pods * work.cards * on_duty * DAY
    granted = slice_time * (max(work.memory / memory, work.cores / 100) if work.memory else 1)
    used = slice_time * work.use.cores / 100 * random.uniform(0.8, 1)
    return (work.team, work.team, model), (granted, granted, used, slice_time * work.use.memory / memory)
