import msgspec
import pytest

from tonnage.model.errors import Invalid
from tonnage_cli.simulation import status
from tonnage_cli.simulation.addresses import Addresses
from tonnage_cli.simulation.lifecycle import next_step
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.script import EXIT_CODE, HOLD, READY_SECONDS, RUN_SECONDS, Script, read_script


def patched(pod, patch):
    whole = msgspec.to_builtins(pod)
    return msgspec.convert(whole | {"status": whole["status"] | patch}, Pod)


def started(script, policy="Never", **spec):
    inits = [{"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}]
    spec |= {"restartPolicy": policy, "initContainers": inits, "containers": [{"name": "a"}, {"name": "b"}]}
    pod = msgspec.convert({"metadata": {}, "spec": spec}, Pod)
    return patched(pod, status.running(pod, 0, ready=not script.ready_seconds))


def is_ready(pod):
    return {each["type"]: each["status"] for each in pod.status.conditions}["Ready"] == "True"


def play(pod, script, until):
    """The last pod, and each change as (time, state, restarts, ready)."""
    now, changes = 0, []
    while now <= until and not pod.ended and (step := next_step(pod, script, now)) is not None:
        if isinstance(step, dict):
            pod = patched(pod, step)
            app = pod.status.container_statuses[-1]
            changes.append((now, *app["state"], app["restartCount"], is_ready(pod)))
        else:
            assert step > now
            now = step
    return pod, changes


def exit_codes(pod):
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    return [each["state"]["terminated"]["exitCode"] for each in statuses]


def test_a_pod_without_a_script_stays_ready():
    pod = started(Script())
    assert is_ready(pod)
    assert next_step(pod, Script(), 1e9) is None


@pytest.mark.parametrize(
    ("policy", "code", "phase"),
    [("Never", 0, "Succeeded"), ("Never", 2, "Failed"), ("OnFailure", 0, "Succeeded")],
)
def test_a_pod_loads_runs_and_ends(policy, code, phase):
    script = Script(ready_seconds=5, run_seconds=30, exit_code=code)
    pod, changes = play(started(script, policy), script, 100)
    assert changes == [(5, "running", 0, True), (30, "terminated", 0, False)]
    assert (pod.status.phase, exit_codes(pod)) == (phase, [0, 143, code, code])


def test_a_pod_that_ends_while_it_loads_is_never_ready():
    script = Script(ready_seconds=50, run_seconds=30)
    assert play(started(script), script, 100)[1] == [(30, "terminated", 0, False)]


@pytest.mark.parametrize(("policy", "code"), [("Always", 0), ("Always", 1), ("OnFailure", 1)])
def test_containers_restart_and_load_again(policy, code):
    script = Script(ready_seconds=1, run_seconds=3, exit_code=code)
    pod, changes = play(started(script, policy), script, 17)
    assert changes == [
        (1, "running", 0, True),
        (3, "running", 1, False),
        (4, "running", 1, True),
        (6, "waiting", 1, False),
        (16, "running", 2, False),
        (17, "running", 2, True),
    ]
    assert pod.status.phase == "Running"
    assert pod.status.container_statuses[0]["lastState"]["terminated"]["exitCode"] == code


@pytest.mark.parametrize(
    ("seconds", "starts"), [(0, [0, 10, 30, 70, 150, 310, 610, 910, 1210]), (600, [600, 1200])]
)
def test_the_back_off_doubles_up_to_five_minutes_and_spares_a_long_run(seconds, starts):
    script = Script(run_seconds=seconds)
    _, changes = play(started(script, "Always"), script, 1300)
    assert [time for time, state, *_ in changes if state == "running"] == starts


def test_a_pod_deleted_during_its_back_off_keeps_its_exit_code():
    script = Script(run_seconds=0, exit_code=9)
    pod, _ = play(started(script, "Always"), script, 5)
    assert exit_codes(patched(pod, status.stopped(pod, 5))) == [0, 143, 9, 9]


def test_a_readiness_gate_keeps_the_pod_unready_until_it_opens():
    pod, changes = play(started(Script(), readinessGates=[{"conditionType": "x"}]), Script(), 100)
    assert (is_ready(pod), changes) == (False, [])
    pod = patched(pod, {"conditions": [*pod.status.conditions, {"type": "x", "status": "True"}]})
    assert play(pod, Script(), 100)[1] == [(0, "running", 0, True)]


@pytest.mark.parametrize(
    ("annotations", "named"),
    [
        *(({RUN_SECONDS: bad}, RUN_SECONDS) for bad in ("", "-1", "1.5", "5s", "²", "31536001", "9" * 5000)),
        ({READY_SECONDS: "nan"}, READY_SECONDS),
        ({RUN_SECONDS: "1", EXIT_CODE: "256"}, "from 0 to 255"),
        ({EXIT_CODE: "1"}, f"needs {RUN_SECONDS}"),
        ({HOLD: "true"}, "init or terminating"),
        ({"tonnage.io/simulated-runseconds": "1"}, "is unknown"),
    ],
)
def test_a_bad_annotation_is_named(annotations, named):
    with pytest.raises(Invalid, match=named):
        read_script(annotations)


def test_an_address_that_a_pod_shows_is_not_given_again_until_it_ends():
    wanted, addresses = Addresses().assign("new"), Addresses()
    holder = msgspec.convert({"metadata": {"uid": "old"}, "status": {"podIP": wanted}}, Pod)
    addresses.observe(holder)
    assert addresses.assign("new") != wanted

    addresses.release("new")
    addresses.observe(patched(holder, {"phase": "Failed"}))
    assert addresses.assign("new") == wanted
