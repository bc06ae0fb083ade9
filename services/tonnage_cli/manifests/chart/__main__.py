"""Rewrites a chart's generated files: `python -m tonnage_cli.manifests.chart charts/tonnage`."""

import argparse
from pathlib import Path

from tonnage_cli.manifests.chart.files import generated_files


def main() -> None:
    """Write each generated file of the chart that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m tonnage_cli.manifests.chart")
    parser.add_argument("chart", type=Path, help="the folder that holds values.yaml")
    for path, text in generated_files(parser.parse_args().chart).items():
        path.write_text(text)


if __name__ == "__main__":
    main()
