"""The files of `tonnage simulate --jobs`, as programs and spreadsheets save them."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.queued_cluster import queue_json
from tests.support.simulate_inputs import jobs_sheet
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.jobs import Job, read_jobs
from tonnage_simulate.history.tenant_names import respelt

HEADING = "timestamp;duration;num_gpus;cluster\n"
EVENING = datetime(2017, 10, 9, 19, 1, tzinfo=UTC).timestamp()
JOBS = jobs_sheet((0, 66, 1, "a"))


def read(text):
    return read_jobs(File(Path("jobs.csv"), text))


def with_times(*times):
    return HEADING + "".join(f"{each};1;1;a\n" for each in times)


def with_durations(*durations):
    return HEADING + "".join(f"2017-10-09;{each};1;a\n" for each in durations)


def test_a_sheet_may_have_any_order_case_quotes_and_blank_rows(tmp_path):
    text = '\ufeff\r\n"Cluster";Note;NUM_GPUS; Duration;Timestamp;\r\n;;;;\r\n'
    text += '"a; b";"x\r\ny";2,0;66;2017-10-09 19:01\r\n'
    (path := tmp_path / "jobs.csv").write_bytes(text.encode())
    assert read_jobs(File.read(path)) == [Job(EVENING, 66, 2, "a; b")]


def test_the_tenant_may_have_another_heading_unless_cluster_is_there():
    assert read(with_times("2017-10-09").replace("cluster", "Tenant"))[0].tenant == "a"
    assert read("tenant;" + HEADING + "x;2017-10-09;1;1;a\n")[0].tenant == "a"


def test_jobs_are_sorted_by_arrival_and_then_keep_their_order():
    jobs = read(jobs_sheet((5, 1, 1, "c"), (0, 9, 1, "b"), (0, 1, 1, "a")))
    assert [job.tenant for job in jobs] == ["b", "a", "c"]


@pytest.mark.parametrize(
    "times",
    [
        ["2017-10-09 19:01:00"],
        ["2017-10-09T19:01:00.000Z"],
        ["2017-10-09T21:01:00+02:00"],
        ["2017-10-09 13:31 -0530"],
        ["2017/10/9 19:01"],
        ["09.10.2017 19:01"],
        ["9.10.17 19:01:00"],
        ["10/9/2017 7:01:00 PM", "10/13/2017 12:00 AM"],
        ["10/09/17 19:01", "10/13/17 0:00"],
        ["09/10/2017 19:01", "13/10/2017 00:00"],
        ["09-10-2017 19:01", "13-10-2017"],
        ["9-Oct-17 19:01"],
        ["9 October 2017 7:01\u202fpm"],
        ["Oct 9, 2017, 7:01 PM"],
        ["1507575660"],
        ["43017,7923611111"],
    ],
    ids=lambda times: times[0],
)
def test_times_are_read_in_each_form(times):
    assert read(with_times(*times))[0].arrival == EVENING


def test_twelve_at_night_is_before_twelve_at_noon():
    night, noon = read(with_times("10/10/2017 12:00 PM", "10/10/2017 12:00 AM"))
    assert (night.arrival % 86_400, noon.arrival % 86_400) == (0, 43_200)


@pytest.mark.parametrize(
    ("durations", "seconds"),
    [
        (["66", "66.0", "66,00"], [66, 66, 66]),
        (["6,60E+01", "1e3"], [66, 1000]),
        (["0.125", "1.144"], [0.125, 1.144]),
        (["66,5", "1.144", "1,144"], [66.5, 1144, 1.144]),
        (["2,951.0", "1,144", "1 144"], [2951, 1144, 1144]),
        (["4,628,226", "1,144"], [4_628_226, 1144]),
    ],
)
def test_the_other_rows_decide_what_a_mark_means(durations, seconds):
    assert [job.duration for job in read(with_durations(*durations))] == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_times("10/10/2017", "10/09/2017"), "line 3: timestamp '10/09/2017' is ambiguous"),
        (with_times("13/10/2017", "10/13/2017"), "line 3: .* in another order than '13/10/2017'"),
        (with_times("2017-10-09", "2017-02-30"), "line 3: timestamp '2017-02-30' is not a date"),
        (with_times("2017-10-09 24:00"), "line 2: .* is not a date"),
        (with_times("2017-10-09 13:00 PM"), "line 2: .* is not a date"),
        (with_times("01:55.0"), "line 2: .* is not a date"),
        (with_times("Oct 2017"), "line 2: .* is not a date"),
        (with_times(""), "line 2: .* is not a date"),
        (with_durations("66", "1,144"), "line 3: duration '1,144' is ambiguous"),
        (with_durations("6.5", "6,5", "1.144"), "line 4: duration '1.144' is ambiguous"),
        (with_durations("-1"), "line 2: duration must be a number from 0"),
        (with_durations("nan"), "line 2: duration must be a number from 0"),
        (with_durations("1e99"), "line 2: duration must be a number from 0"),
        (with_durations("9" * 12), "line 2: duration must be a number from 0"),
        (HEADING + "\n2017-10-09;1;0.5;a\n", "line 3: num_gpus must be a whole number"),
        (HEADING + "2017-10-09;1;1\n", "line 2: cluster is empty"),
        (JOBS.replace(",66,", ",66,5,"), "line 2: it has 5 cells, and the heading has 4"),
        (HEADING, "it has a heading, but no job"),
        ("timestamp,cards\n", "its heading lacks duration, num_gpus, cluster"),
        ("", "it is empty$"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=rf"^jobs\.csv[,:] {message}"):
        read(text)


def test_a_name_that_a_spreadsheet_took_for_a_number_still_matches():
    listed = ["6214e9", "007", "103959", "0e4a51"]
    saved = ["6,21E+12", "7", "103959.0", "0e4a51"]
    assert respelt(saved, listed) == dict(zip(saved, listed, strict=True))
    assert respelt(listed, saved) == dict(zip(listed, saved, strict=True))
    assert respelt(["6.21E+12"], ["6214e9", "6213e9"]) == {}
    assert respelt(["7", "007", "6213e9"], listed) == {"007": "007"}


def test_accents_match_however_they_are_stored(waits):
    assert waits(jobs_sheet((0, 1, 1, "e\u0301quipe")), tenants="vc,nodes\n\u00e9quipe,1\n")["jobs"] == 1


def test_such_a_match_gets_a_note(waits):
    report = waits(jobs_sheet((0, 1, 1, "6.21E+12")), tenants="Tenant\tNodes\r\n6214e9\t64,0\r\n")
    assert report["notes"] == ["the tenant '6.21E+12' is taken for '6214e9', since they are the same number"]
    assert report["tenants"][0]["jobs"] == 1


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        ((), {"tenants": "vc,node num\na,1\na,2\n"}, "tenants, line 3: the tenant 'a' is listed twice"),
        ((), {"tenants": "vc,node num\n,1\n"}, "tenants, line 2: vc is empty"),
        ((), {"tenants": "vc,node num\na,many\n"}, "tenants, line 2: node num must be a number"),
        ((), {"tenants": "vc,node num\na,1\nTotal,1\n"}, "tenants, line 3: it is a row of totals"),
        ((), {"tenants": "vc,node num\na,0\n"}, "it has no tenant with a size above 0"),
        (
            (),
            {"tenants": "vc,nodes\n" + "".join(f"t{n},1\n" for n in range(501))},
            "line 502: there may be 500",
        ),
        ((), {"tenants": "vc,node num\nb,1\n"}, "none of the jobs' tenants is listed, such as 'a'"),
        ((), {"queues": "vc,node num\na,1\n"}, "queues: it has no Queue in YAML or JSON"),
        ((), {"queues": "kind: Queue\nspec: {}\n"}, "queues: a Queue has no metadata.name"),
        ((), {"queues": json.dumps([queue_json("a")] * 2)}, "queue 'a': it is there twice"),
        ((), {"queues": json.dumps(queue_json("a", limit="all"))}, "queue 'a': cards[0].limit must be"),
        ((), {"queues": json.dumps(queue_json("a", weight="x"))}, "queues, item 1 ('a'): "),
        ((), {"config": "devices: {disabled: [nvidia]}"}, "must leave NVIDIA cards enabled"),
        ((), {"cluster": "80"}, "--cluster must be 1 to 5000 nodes"),
        ((), {"cluster": "0x8"}, "--cluster must be 1 to 5000 nodes"),
        (("--from", "10/01/2017"), {}, "--from must be a date such as 2017-10-01"),
        (("--from", "2017-10-01", "--to", "2017-10-01"), {}, "--to must be later than --from"),
        (("--from", "2018-01-01"), {}, "no job arrives in that period; they arrive from 2017-10-01 00:00:00"),
    ],
)
def test_other_bad_input_is_refused_in_one_line(run_jobs, options, files, message):
    done = run_jobs(JOBS, *options, **files)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
