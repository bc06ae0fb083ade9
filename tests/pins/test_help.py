"""What `--help` prints for every command."""

from typer.main import get_command
from typer.testing import CliRunner

from tests.pins.pinning import check_record
from tonnage_cli.main import app


def command_paths(command, path=()):
    yield path
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from command_paths(subcommand, (*path, name))


def test_every_commands_help_is_as_recorded():
    pages = []
    for path in command_paths(get_command(app)):
        result = CliRunner().invoke(app, [*path, "--help"], prog_name="tonnage", terminal_width=80)
        assert result.exit_code == 0
        pages.append(f"$ {' '.join(('tonnage', *path, '--help'))}\n{result.output}")
    check_record("help.txt", "\n".join(pages))
