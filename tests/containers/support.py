"""What the tests and the isolated engine share."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())

# Names the compose services for which the engine has no image.
WITHOUT = "CONTAINER_TESTS_WITHOUT"
