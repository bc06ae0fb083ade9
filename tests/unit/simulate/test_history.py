"""`tonnage simulate --jobs`, on histories that are small enough to work out by hand."""

import json
from random import Random

import pytest
from typer.testing import CliRunner

from tests.support.data import philly_data
from tests.support.queued_cluster import queue_json
from tests.support.simulate_inputs import jobs_sheet
from tonnage_cli.main import app
from tonnage_simulate.history.cluster import VirtualCluster
from tonnage_simulate.history.pace import BURST, PERIOD_SECONDS

EVEN = "vc,node num\na,1\nb,1\n"
FIFO = "--order", "fifo"
# `a` borrows the whole node, and then `b` wants its half.
BORROWED = jobs_sheet((0, 1000, 4, "a"), (0, 1000, 4, "a"), (100, 200, 4, "b"))


def by_tenant(report, field="mean_wait_seconds"):
    return {each["tenant"]: each[field] for each in report["tenants"]}


def manifests(*objects):
    return "---\n".join(json.dumps(each) + "\n" for each in objects).join(("---\n", ""))


def test_under_fifo_the_oldest_job_blocks_one_that_would_fit(waits):
    jobs = jobs_sheet((0, 100, 6, "a"), (10, 50, 8, "b"), (20, 5, 1, "c"))
    report = waits(jobs, *FIFO)
    assert by_tenant(report) == {"a": 0, "b": 90, "c": 130}
    assert (report["evictions"], report["gpu_hours"]) == (0, round(1005 / 3600, 3))
    assert report["p99_wait_seconds"] == pytest.approx(129.2)


def test_under_queues_it_does_not(waits):
    assert by_tenant(waits(jobs_sheet((0, 100, 6, "a"), (10, 50, 8, "a"), (20, 5, 1, "c"))))["c"] == 0


def test_an_evicted_job_loses_a_minute_and_waits_again(waits):
    report = waits(BORROWED, tenants=EVEN)
    assert by_tenant(report) == {"a": 200 / 2, "b": 0}
    assert by_tenant(report, "evictions") == {"a": 1, "b": 0}
    assert report["lost_gpu_hours"] == pytest.approx(4 * 60 / 3600, abs=1e-6)


def test_an_evicted_job_resumes_with_what_it_had_left(waits):
    # The victim starts again at 300, with 900 s left and 60 s to repeat.
    report = waits(BORROWED + "2017-10-01 00:10:00,1,8,c\n", tenants=EVEN + "c,0\n")
    assert by_tenant(report)["c"] == 300 + 960 - 600


def test_the_settings_give_the_minimum_runtime(waits):
    report = waits(BORROWED, tenants=EVEN, config="preemption: {minRuntimeSeconds: 250}")
    assert by_tenant(report)["b"] == 150


@pytest.mark.parametrize("order", ["fifo", "fair"])
def test_a_large_job_is_a_gang_of_whole_nodes_and_a_remainder(waits, order):
    fits = jobs_sheet((0, 100, 4, "a"), (1, 100, 12, "a"))
    assert waits(fits, "--order", order, cluster="2x8")["large_mean_wait_seconds"] == 0
    no_whole_node = jobs_sheet((0, 100, 5, "a"), (0, 70, 5, "a"), (0, 90, 5, "a"), (1, 100, 9, "a"))
    report = waits(no_whole_node, "--order", order, cluster="3x8")
    assert (report["large_jobs"], report["large_mean_wait_seconds"]) == (1, 69)


def test_a_gang_is_evicted_whole_and_counts_once(waits):
    report = waits(jobs_sheet((0, 1000, 16, "a"), (100, 200, 8, "b")), tenants=EVEN, cluster="2x8")
    assert (report["evictions"], report["large_mean_wait_seconds"]) == (1, 200)
    assert report["lost_gpu_hours"] == pytest.approx(16 * 60 / 3600, abs=1e-6)


def test_a_burst_of_like_jobs_starts_at_once(waits):
    assert waits(jobs_sheet(*[(0, 100, 1, "a")] * 80), cluster="10x8")["mean_wait_seconds"] == 0


def test_a_long_line_within_its_guarantee_goes_before_a_borrower_and_so_evicts_nobody(waits):
    jobs = jobs_sheet(*[(0, 100, 1, tenant) for tenant in "ba" for _ in range(24)])
    report = waits(jobs, tenants="vc,node num\na,1\nb,0\n", cluster="3x8")
    assert (by_tenant(report), report["evictions"]) == ({"a": 0, "b": 100}, 0)


def test_jobs_that_are_left_out_are_counted(waits):
    jobs = jobs_sheet((0, 9, 1, "a"), (0, 9, 1, "x"), (0, 9, 1, "x"), (0, 9, 9, "a"), (0, 9, 0, "b"))
    report = waits(jobs, tenants=EVEN)
    assert report["jobs"] == 1
    assert report["left_out"] == {"unlisted_tenant": 2, "larger_than_cluster": 1, "no_gpu": 1}
    assert report["notes"] == ["the tenant 'x' is not listed, which leaves out 2 jobs"]


def test_the_period_has_its_first_moment_and_not_its_last(waits):
    day = 86_400
    jobs = jobs_sheet((day - 1, 1, 1, "a"), (day, 1, 1, "b"), (2 * day - 1, 1, 1, "c"), (2 * day, 1, 1, "d"))
    report = waits(jobs, "--from", "2017-10-02", "--to", "2017-10-03")
    assert by_tenant(report, "jobs") == {"a": 0, "b": 1, "c": 1, "d": 0}


def test_sizes_are_scaled_to_the_cluster_in_whole_cards(waits):
    report = waits(BORROWED, tenants="vc,node num\nb,64\na,32\nc,0\n")
    assert by_tenant(report, "guarantee") == {"a": 3, "b": 5, "c": 0}


def test_sizes_are_weights_too(waits):
    jobs = jobs_sheet(*[(0, 100, 1, tenant) for tenant in "ab" for _ in range(12)])
    report = waits(jobs, tenants="vc,node num\na,3\nb,1\nidle,8\n", cluster="1x12")
    # First 9 and 3 jobs run, and then the other 3 and 9.
    assert by_tenant(report) == {"a": 25, "b": 75, "idle": 0}


def test_queue_manifests_give_guarantees_limits_and_runtimes(waits):
    queues = manifests(queue_json("a", guarantee=4, minRuntimeSeconds=250), queue_json("b", guarantee=4))
    assert by_tenant(waits(BORROWED, queues=queues))["b"] == 150
    report = waits(BORROWED, queues=manifests(queue_json("a", limit=4), queue_json("b")))
    assert (by_tenant(report), report["evictions"]) == ({"a": 500, "b": 0}, 0)


def test_queues_may_select_namespaces_and_name_a_model(waits):
    selector = {"matchLabels": {"team": "vision"}}
    vision = queue_json("v", {"model": "H100", "guarantee": 4}, namespaces=[], namespaceSelector=selector)
    namespace = {"kind": "Namespace", "metadata": {"name": "b", "labels": {"team": "vision"}}}
    report = waits(BORROWED, queues=manifests(vision, namespace))
    assert (by_tenant(report, "guarantee"), report["left_out"]["unlisted_tenant"]) == ({"b": 4}, 2)


def test_a_job_that_its_limit_never_lets_start_is_reported_and_blocks_nothing(waits):
    jobs = jobs_sheet((0, 50, 4, "a"), (1, 50, 2, "a"), (2, 50, 2, "a"))
    report = waits(jobs, queues=manifests(queue_json("a", limit=2)))
    assert (report["jobs"], report["jobs_never_started"], report["mean_wait_seconds"]) == (3, 1, 49 / 2)
    assert report["notes"] == ["the queues' limits never let 1 job of 'a' start"]


def test_a_queue_that_is_not_as_its_spec_says_gets_a_note(waits):
    report = waits(BORROWED, queues=manifests(queue_json("a", guarantee=7.5), queue_json("b", guarantee=2.5)))
    assert by_tenant(report, "guarantee") == {"a": 6, "b": 2}
    assert [note[:8] for note in report["notes"]] == ["queue a:", "queue b:"]


def test_the_scheduler_is_shown_the_same_whatever_the_durations(waits, monkeypatch):
    shown, cycle = [], VirtualCluster.cycle

    def recorded(self, workloads):
        outcome = cycle(self, workloads)
        shown[-1].append((self.now, [(each.key, each.max_seconds, each.ends_by) for each in workloads]))
        shown[-1].append(
            [(each.workload.key, [pod.uid for pod in each.victims]) for each in outcome.proposals]
        )
        return outcome

    monkeypatch.setattr(VirtualCluster, "cycle", recorded)
    for first, second in (5000, 900_000), (900_000, 5000):
        shown.append([])
        waits(jobs_sheet((0, first, 4, "a"), (0, second, 4, "a"), (100, 9000, 4, "b")), tenants=EVEN)
    until_the_eviction = next(at for at, each in enumerate(shown[0]) if at % 2 and each and each[0][1]) + 1
    assert shown[0][:until_the_eviction] == shown[1][:until_the_eviction]


def test_only_a_long_backlog_is_scheduled_once_a_period(waits):
    def last_wait(jobs):
        return 2 * waits(jobs_sheet(*[(0, 10, 8, "a")] * jobs))["mean_wait_seconds"]

    assert last_wait(BURST // 2) == 10 * (BURST // 2 - 1)
    assert 10 * 3 * BURST < last_wait(3 * BURST) < PERIOD_SECONDS * 2 * BURST


@pytest.mark.parametrize("seed", range(6))
def test_every_job_of_a_random_history_runs_for_its_duration_and_what_it_lost(waits, seed):
    chance = Random(seed)
    jobs = [
        (
            chance.randrange(3000),
            chance.randrange(900),
            chance.choice([1, 1, 2, 4, 6, 10]),
            chance.choice("abc"),
        )
        for _ in range(50)
    ]
    # The last job starts when all others have ended, so the curve covers them.
    report = waits(jobs_sheet((0, 0, 1, "a"), *jobs, (200_000, 0, 1, "a")), cluster="4x4")
    in_use, wanted = (sum(column) * 200_000 / len(column) for column in zip(*report["curve"], strict=True))
    assert (report["jobs_never_started"], bool(report["evictions"])) == (0, True)
    assert in_use / 3600 == pytest.approx(report["gpu_hours"] + report["lost_gpu_hours"], rel=0.002)
    assert wanted >= report["mean_wait_seconds"] * report["jobs"]
    assert max(each for each, _ in report["curve"]) <= 16


def test_the_text_has_a_table_and_a_chart_and_names_stay_text(run_jobs):
    name = "[red]\x1b[2J(implicit)"
    done = run_jobs(BORROWED.replace(",b", f",{name}") + "2017-10-01 00:00:00,1,9,a\n")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[:3] == [
        "3 jobs in fair order, on 8 GPUs in 1 node",
        "Left out: 1 job larger than the cluster",
        "1 eviction lost 0.1 GPU-hours, which is 2.73%",
    ]
    assert "[red]\\x1b[2J(implicit) 4 1 0 0 0 - 0" in lines
    assert "(all) 3 2 67 196 - 1" in lines
    assert f"100.0% |{'#' * 91}" in lines
    assert any(line.startswith("150.0% | ....") for line in lines)


def test_with_json_the_chart_goes_to_standard_error(run_jobs):
    done = run_jobs(BORROWED, "-o", "json", "--plot")
    assert json.loads(done.stdout)["jobs"] == 3
    assert "# in use" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give --nodes and --pods, or --jobs and --cluster."),
        ("--nodes n", "Missing option '--pods'."),
        ("--jobs j", "Missing option '--cluster'."),
        ("--order fifo --cluster 1x1", "Missing option '--jobs'."),
        ("--jobs j --cluster 1x1 --load 2", "--load cannot be used with --jobs."),
        ("--nodes n --pods p --to 2017-01-01", "--nodes cannot be used with --to."),
        ("--jobs j --cluster 1x1 --tenants t --queues q", "--tenants cannot be used with --queues."),
    ],
)
def test_options_of_the_two_kinds_do_not_mix(options, message):
    done = CliRunner().invoke(app, ["simulate", *options.split()])
    assert done.exit_code == 2
    assert message in done.stderr


def test_on_a_day_of_the_philly_trace_queues_shorten_the_waits():
    files = "--jobs", str(philly_data("philly.csv")), "--tenants", str(philly_data("tenants.csv"))
    options = (
        "simulate",
        *files,
        "--cluster",
        "16x8",
        "--from",
        "2017-11-05",
        "--to",
        "2017-11-06",
        "-o",
        "json",
    )
    fifo, fair = (
        json.loads(CliRunner().invoke(app, [*options, "--order", order]).stdout) for order in ("fifo", "fair")
    )
    assert fifo["jobs"] == fair["jobs"] > 100
    assert fair["mean_wait_seconds"] < fifo["mean_wait_seconds"] / 2
    assert 0 == fifo["lost_gpu_hours"] < fair["lost_gpu_hours"] < 0.02 * fair["gpu_hours"]
