import random
import re
from pathlib import Path
from uuid import UUID

from tests.builders import card, gpu, node
from tests.support.ledger_driver import Driver, running
from tests.support.monitoring import samples
from tonnage.runtime.card_metrics import card_metrics
from tonnage.runtime.telemetry import _ByUid

ROOT = Path(__file__).parents[3]


def test_a_models_name_stays_one_label():
    ledger, name = Driver(), 'NVIDIA "x"}\\\nhami_fake 1'
    ledger.see(node(card("GPU-z", type=name), name="n3"))

    found = samples("".join(card_metrics(ledger.accounts)))

    assert {s.labels["device_type"] for s in found if s.labels.get("node") == "n3"} == {name}
    assert "hami_fake" not in {s.name for s in found}


def test_a_scrape_shows_one_instant_although_the_accounts_change_meanwhile():
    ledger = Driver()
    ledger.see(running("GPU-a,NVIDIA,4000,0:;"))
    whole, pieces = "".join(card_metrics(ledger.accounts)), card_metrics(ledger.accounts)

    first = next(pieces)
    ledger.see(running("GPU-b,NVIDIA,9,0:;", gpu(9), name="later"), node(name="n2"))

    assert first + "".join(pieces) == whole


def test_the_traced_share_of_pods_is_the_one_asked_for():
    chance, sampler = random.Random(1), _ByUid(0.25)
    uids = [UUID(int=chance.getrandbits(128), version=4) for _ in range(2000)]

    kept = sum(sampler.should_sample(None, uid.int, "filter").decision.is_sampled() for uid in uids)

    assert 450 < kept < 550


def test_every_metric_is_documented():
    source = "".join(
        path.read_text() for folder in ("shared", "services") for path in (ROOT / folder).rglob("*.py")
    )
    ours = re.findall(r'(?:gauge|_timer|create_counter)\(\s*"(tonnage\.[\w.]+)"', source)
    names = {*(name.replace(".", "_") for name in ours), *re.findall(r'"(hami_\w+)"', source)}
    text = (ROOT / "docs/reference/telemetry.md").read_text()

    assert len(names) > 25
    assert [name for name in names if f"`{name}" not in text] == []
