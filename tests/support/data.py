from pathlib import Path

import pytest

TOPOGRAPH = Path(__file__).resolve().parents[3] / "shared" / "data" / "topograph"
PHILLY = TOPOGRAPH.parent / "philly"


def topograph_data(name):
    """One of Topograph's own test files, which are not part of this project."""
    if not TOPOGRAPH.is_dir():
        pytest.skip("Topograph's test data is not in ../shared/data/topograph")
    return TOPOGRAPH / name


def philly_data(name):
    """A file of Microsoft's Philly trace (CC BY 4.0), which is not part of this project."""
    if not PHILLY.is_dir():
        pytest.skip("The Philly trace is not in ../shared/data/philly")
    return PHILLY / name
