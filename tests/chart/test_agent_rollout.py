"""How the agent's DaemonSet is replaced. tests/cluster upgrades the released one, for which it surges."""

import pytest

from tests.chart.helm import Refused, render
from tonnage.runtime.agent_settings import AGENT_STOP_SECONDS


def rolling(values):
    return render(values)["DaemonSet", "tonnage-agent"]["spec"]["updateStrategy"]["rollingUpdate"]


def test_an_upgrade_needs_no_room_for_a_second_agent_unless_asked():
    assert rolling({}) == {"maxSurge": 0, "maxUnavailable": "10%"}
    assert rolling({"agent": {"surge": True}}) == {"maxSurge": "10%", "maxUnavailable": 0}


def test_the_agent_requests_nothing_so_that_it_evicts_nobody_from_a_full_node():
    pod = render().pod("agent")

    for container in pod["initContainers"] + pod["containers"]:
        assert container["resources"]["requests"] == {"cpu": 0, "memory": 0}


def test_a_surge_that_would_hang_on_the_hosts_ports_is_refused():
    with pytest.raises(Refused, match="same ports"):
        rolling({"agent": {"surge": True, "hostNetwork": True}})


def test_the_agent_has_time_to_serve_the_last_pod():
    assert render().pod("agent").get("terminationGracePeriodSeconds", 30) > AGENT_STOP_SECONDS
