from pathlib import Path

import pytest

from tonnage_cli.errors import CommandError
from tonnage_cli.options import Target
from tonnage_cli.remote import find_route
from tonnage_cli.stack.layout import Stack, Status

NAMED = {"TONNAGE_NATS__URL": "nats://named:1"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    Path("bus.yaml").write_text("nats: {url: 'nats://file:1', user: me}")
    Path("devices.yaml").write_text("nvidia: {memoryFactor: 2}")


def make_stack(name, pids=(1,)):
    Path(name).mkdir()
    Stack(Path(name)).write_status(Status({"nats": f"nats://{name}:1"}, {"nats": list(pids)}))


def route(environ=None, **options):
    found = find_route(Target(**options), environ or {})
    return found.bus and found.bus.url, [str(path) for path in found.kubeconfigs]


def test_a_kubeconfig_is_found_as_kubectl_finds_it():
    assert route() == (None, ["/home/me/.kube/config"])
    assert route({"KUBECONFIG": "a::b"}) == (None, ["a", "b"])
    assert route({"KUBECONFIG": "a"}, kubeconfig=Path("c")) == (None, ["c"])


def test_options_outrank_settings_which_outrank_the_usual_folder():
    make_stack(".tonnage")
    make_stack("other")

    assert route({"KUBECONFIG": "a"}) == ("nats://.tonnage:1", [".tonnage/kubeconfig"])
    assert route(NAMED)[0] == "nats://named:1"
    assert route(config=Path("bus.yaml"))[0] == "nats://file:1"
    assert route(NAMED, directory=Path("other")) == ("nats://other:1", ["other/kubeconfig"])
    assert route(NAMED, context="prod") == (None, ["/home/me/.kube/config"])
    assert route(kubeconfig=Path("c"), config=Path("bus.yaml")) == ("nats://file:1", ["c"])
    assert route(kubeconfig=Path("c"), config=Path("devices.yaml")) == (None, ["c"])


def test_a_stopped_stack_is_passed_over_unless_it_is_named():
    make_stack(".tonnage", pids=())

    assert route({"KUBECONFIG": "a"}) == (None, ["a"])
    with pytest.raises(CommandError, match="is not running"):
        route(directory=Path(".tonnage"))
    with pytest.raises(CommandError, match="cannot go with"):
        route(directory=Path(".tonnage"), context="prod")
