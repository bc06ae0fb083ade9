"""The chart's generated files say what the Python source says."""

from pathlib import Path

import pytest

from tonnage_cli.manifests.chart.files import generated_files

CHART = Path(__file__).parents[4] / "charts" / "tonnage"
FILES = generated_files(CHART)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_generated_file_is_current(path):
    assert path.read_text() == FILES[path], "run make chart"


def test_the_generated_folder_holds_no_other_file():
    assert set((CHART / "files" / "generated").iterdir()) <= FILES.keys()
