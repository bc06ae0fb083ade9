"""Writes files/policies.yaml from tonnage_cli.manifests.policies: python -m tests.chart.policies"""

import yaml

from tests.chart.helm import CHART
from tonnage_cli.manifests import policies

FILE = CHART / "files" / "policies.yaml"
_HEADER = """\
# Written by `python -m tests.chart.policies` from tonnage_cli/manifests/policies.py, which gives the reasons.
# templates/policies.yaml fills in each $BLANK.
"""


def text():
    return _HEADER + yaml.safe_dump(policies.specs(), sort_keys=False, width=110, default_flow_style=None)


if __name__ == "__main__":
    FILE.write_text(text())
