from datetime import UTC, datetime, timedelta, timezone
from random import Random

import pytest

from tonnage.model.timestamps import unix_seconds


def test_it_agrees_with_datetime():
    random = Random(1)
    for _ in range(2000):
        seconds = random.randrange(2**33)
        zone = random.choice((UTC, timezone(timedelta(minutes=random.randint(-720, 720)))))
        text = datetime.fromtimestamp(seconds + random.choice((0, 0.5)), zone).isoformat()

        assert unix_seconds(text.replace("+00:00", "Z")) == seconds


@pytest.mark.parametrize("text", [None, "", "yesterday", "2026-01-01", "2026-01-01T00:00:00"])
def test_other_text_is_no_time(text):
    assert unix_seconds(text) is None
