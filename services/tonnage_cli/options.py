"""The options that several commands share, and how every command reports a failure."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tonnage_cli.errors import CommandError

DEFAULT_DIR = Path(".tonnage")
# What the name of an event can start with.
EVENT_KINDS = ("claim", "pod", "node", "card", "quota", "ledger", "topology")


class Format(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"


Config = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The settings file. Default: $TONNAGE_CONFIG.")
]
Dir = Annotated[Path | None, typer.Option("--dir", metavar="DIR", help="Talk to the local stack in DIR.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig", metavar="FILE", help="The kubeconfig. Default: $KUBECONFIG, or ~/.kube/config."
    ),
]
Context = Annotated[str, typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


@dataclass(frozen=True)
class Target:
    """The options that say which cluster is meant."""

    directory: Path | None = None
    config: Path | None = None
    kubeconfig: Path | None = None
    context: str = ""


@contextlib.contextmanager
def one_line_errors(status: int = 1, also: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn an expected failure into one line on standard error, and exit with `status`.

    `also` adds exception types to those that every command expects.
    """
    from tonnage.runtime.errors import SettingsError

    expected: tuple[type[Exception], ...] = (CommandError, SettingsError, OSError, *also)
    try:
        yield
    except BrokenPipeError:
        # The reader has had enough. Python would otherwise complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except expected as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise typer.Exit(status) from None


def printable(text: str) -> str:
    """Return `text` with control characters spelt out, so that others' text cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
