"""Help, shell completion, the default namespace and a quick start."""

import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from tonnage.api.view import ROOT
from tonnage.kube.client import Absent, Kube
from tonnage_cli.doctor import examine
from tonnage_cli.errors import CommandError
from tonnage_cli.main import app


def leaf_commands(command, path=()):
    for name, subcommand in command.commands.items():
        if hasattr(subcommand, "commands"):
            yield from leaf_commands(subcommand, (*path, name))
        else:
            yield (*path, name), subcommand


COMMANDS = dict(leaf_commands(get_command(app)))
every_help_page = pytest.mark.parametrize("path", [(), ("topology",), *COMMANDS], ids=" ".join)


def tonnage(*arguments, **environment):
    return CliRunner().invoke(app, arguments, prog_name="tonnage", env=environment, catch_exceptions=False)


@every_help_page
def test_dash_h_prints_the_help(path):
    short = tonnage(*path, "-h")

    assert (short.exit_code, short.output) == (0, tonnage(*path, "--help").output)
    assert short.output.startswith("Usage: tonnage")


@every_help_page
def test_the_help_has_examples_that_the_command_accepts(path):
    section = tonnage(*path, "-h").output.partition("Examples:\n")[2].partition("\n\n")[0]
    examples = [words[1:] for line in section.splitlines() if (words := shlex.split(line, comments=True))]

    assert examples
    for words in examples:
        [name] = [name for name in COMMANDS if tuple(words[: len(name)]) == name]
        assert name[: len(path)] == path
        COMMANDS[name].make_context("tonnage", words[len(name) :])


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", ["explain"]),
        ("topology p", ["plan"]),
        ("top --wa", ["--watch"]),
        ("top -o j", ["json"]),
        ("run a", ["accounting", "admission", "agent"]),
        ("events --kind c", ["claim", "card"]),
        ("simulate --policy t", ["tight"]),
    ],
)
def test_the_shell_is_offered_completions(typed, offered):
    line = {"COMP_WORDS": f"tonnage {typed}", "COMP_CWORD": str(len(typed.split()))}

    assert tonnage(_TONNAGE_COMPLETE="complete_bash", **line).output.split() == offered


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_completion_script_is_printed_for_each_shell(shell):
    assert f"_TONNAGE_COMPLETE=complete_{shell}" in tonnage(_TONNAGE_COMPLETE=f"source_{shell}").output


def test_the_help_loads_no_slow_library():
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import tonnage_cli.__main__"

    loaded = subprocess.check_output([sys.executable, "-c", program, "-h"], text=True).split()

    assert "tonnage_cli.main" in loaded
    assert not {"aiohttp", "kubernetes_asyncio", "nats", "numpy", "rich", "yaml"} & set(loaded)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A kubeconfig whose current context has the namespace `ml`, and an API client that finds nothing."""
    for name in [name for name in os.environ if name.startswith("TONNAGE_")]:
        monkeypatch.delenv(name)
    contexts = {"work": {"namespace": "ml"}, "other": {"namespace": "web"}, "bare": {}}
    files = {
        "first": {"current-context": "work"},
        "second": {
            "current-context": "other",
            "clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [
                {"name": name, "context": {"cluster": "c", "user": "u"} | fields}
                for name, fields in contexts.items()
            ],
        },
    }
    for name, content in files.items():
        (tmp_path / name).write_text(yaml.safe_dump(content))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    asked = SimpleNamespace(paths=[], pod_namespaces=[])

    async def get(self, path, kind, *arguments, **options):
        if path == ROOT:
            return msgspec.convert({"resources": [{"name": "explanations"}]}, kind)
        asked.paths.append(path)
        raise Absent("not found")

    async def gather(kube, namespace, pod_namespace):
        asked.pod_namespaces.append(pod_namespace)
        raise CommandError("enough")

    monkeypatch.setattr(Kube, "get", get)
    monkeypatch.setattr(examine, "gather", gather)
    return asked


@pytest.mark.parametrize(
    ("arguments", "namespace"),
    [
        ("p", "ml"),
        ("p --context other", "web"),
        ("p --kubeconfig second", "web"),
        ("p --context bare", "default"),
        ("p -n lab", "lab"),
        ("lab/p", "lab"),
        ("lab/p -n lab", "lab"),
    ],
)
def test_explain_looks_in_the_contexts_namespace_unless_told_otherwise(cluster, arguments, namespace):
    assert "not found" in tonnage("explain", *arguments.split()).stderr
    assert cluster.paths == [f"{ROOT}/namespaces/{namespace}/explanations/p"]


@pytest.mark.parametrize("arguments", ["/p", "ml/", "a/b/p", "lab/p -n web"])
def test_explain_refuses_a_name_that_is_unclear(cluster, arguments):
    result = tonnage("explain", *arguments.split())

    assert (result.exit_code, len(result.stderr.splitlines()), cluster.paths) == (1, 1, [])


@pytest.mark.parametrize(
    ("options", "namespace"), [("", "ml"), ("--context bare", "default"), ("--pod-namespace lab", "lab")]
)
def test_doctor_tries_pods_in_the_contexts_namespace_unless_told_otherwise(cluster, options, namespace):
    tonnage("doctor", *options.split())

    assert cluster.pod_namespaces == [namespace]
