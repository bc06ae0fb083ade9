"""Runs the command for `python -m tonnage_cli`."""

from tonnage_cli.entry import main

main()
