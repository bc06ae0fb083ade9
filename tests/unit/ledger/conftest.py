import pytest

from tests.support.ledger_driver import Driver


@pytest.fixture
def ledger():
    return Driver()


@pytest.fixture
def binding(ledger):
    """The pod `p` has 4000 MiB of GPU-a, and a Binding at version 5 may be on its way."""
    ledger.reserve(card="GPU-a", attempt="first")
    ledger.commit(version=5)
    return ledger
