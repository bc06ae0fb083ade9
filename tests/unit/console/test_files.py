"""The page's files: that they ship, and what they must not do."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from tonnage_console.site import SCREENS, STATIC

ROOT = Path(__file__).parents[3]
FILES = {path.relative_to(STATIC).as_posix(): path.read_text() for path in STATIC.rglob("*.*")}


def test_the_wheel_holds_every_file(tmp_path):
    command = sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=120)

    (wheel,) = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        assert {f"tonnage_console/static/{name}" for name in FILES} <= set(archive.namelist())


def test_no_file_parses_text_as_html_or_names_another_host():
    forbidden = re.compile(
        r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(|https?://(?!www.w3)"
    )

    assert len(FILES) > 20
    assert {name: found for name, text in FILES.items() if (found := forbidden.findall(text))} == {}


def test_the_server_and_the_page_know_the_same_screens():
    assert tuple(re.findall(r'path: "(\w*)"', FILES["js/app.js"])) == SCREENS
