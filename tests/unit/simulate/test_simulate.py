"""`tonnage simulate`, as a user runs it."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.builders import ALLOCATED, NODE_POLICY, card, gpu, node_json, pod_json, quota_json
from tests.support.simulate_inputs import HEADING, NODES, PODS, listed

TRACE = Path(__file__).parents[4] / "shared/data/alibaba-gpu-2023"


def test_policies_are_compared_on_the_same_pods(report):
    made = report(policy=None)

    allocated = {each["policy"]: (each["allocated_percent"], each["refused"]) for each in made["results"]}
    assert allocated == {"binpack": (78.125, 0), "spread": (28.125, 1), "tight": (78.125, 0)}
    assert (made["allocated_percent"], made["gpus"], made["pods"], made["load"]) == (78.125, 4, 5, 0.7812)


@pytest.mark.parametrize(
    ("pods", "placed"),
    [
        ("a,1,1,1,1000,A10\n" * 3, 2),
        ("a,1,1,1,1000,A10|a100\n" * 5, 4),
        ("a,5000,1,1,100,\n" * 3, 2),
        ("a,1,3000,1,100,\n" * 3, 2),
        ("a,8000,1,0,0,\n" * 2 + "b,1,1,1,100,\n", 2),
        ("a,1,1,1,50,\n" * 81, 80),
    ],
)
def test_a_pod_needs_its_model_cpu_memory_and_share(report, pods, placed):
    assert report(pods=HEADING + pods)["results"][0]["placed"] == placed


@pytest.mark.parametrize("load", [0.3, 2.5])
def test_load_drops_or_draws_pods_by_the_seed(report, load):
    pods = HEADING + "".join(f"p,1,1,1,{share},\n" for share in range(50, 300, 10))

    first, again, other = (report("--load", str(load), "--seed", seed, pods=pods) for seed in "112")

    assert load - 0.075 < first["load"] <= load
    assert first == again
    assert first["results"] != other["results"]


def test_added_nodes_get_the_same_pods(report):
    options = "--load", "2"
    before, after = report(*options), report(*options, "--add-nodes", "10", "--like", "n2")

    assert (after["nodes"], after["gpus"], after["pods"]) == (12, 24, before["pods"])
    assert before["results"][0]["refused"] > after["results"][0]["refused"] == 0


def test_without_steering_a_pod_that_wants_no_card_goes_where_kube_scheduler_would_put_it(report):
    nodes = "sn,cpu_milli,memory_mib,gpu\ngpu,10000,1,2\ncpu,9000,1,0\n"
    pods = HEADING + "web,8000,0,0,0,\n" + "b,5000,0,1,1000,\n" * 2

    steered, not_steered = (report(flag, nodes=nodes, pods=pods) for flag in ("--steer", "--no-steer"))

    assert (steered["allocated_percent"], not_steered["allocated_percent"]) == (100, 0)


@pytest.mark.parametrize(
    "write", [json.dumps, yaml.safe_dump, lambda d: "# x\n---\n" + yaml.safe_dump_all(d["items"])]
)
def test_dumps_are_replayed_from_empty_with_their_quotas(report, write):
    stock = {"name": "stock", "labels": {"nvidia.com/gpu.memory": "8000"}}
    nodes = [
        node_json(card("a"), card("sick", health=False)),
        node_json(card("a"), name="cordoned") | {"spec": {"unschedulable": True}},
        {"metadata": stock, "status": {"allocatable": {"nvidia.com/gpu": "1"}}},
    ]
    old = {ALLOCATED: "elsewhere,NVIDIA,1,0:;", NODE_POLICY: "spread"}
    pods = [
        pod_json(gpu(16_000), node="gone", annotations=old),
        pod_json(gpu(16_000), status={"phase": "Succeeded"}),
        *[pod_json(gpu(2000), namespace="capped")] * 3,
    ]
    quotas = [quota_json(namespace="capped", gpumem=4000)]

    made = report(nodes=write(listed(Node=nodes)), pods=write(listed(Pod=pods, ResourceQuota=quotas)))

    assert (made["gpus"], made["pods"], made["allocated_percent"]) == (2, 4, 75)


def test_a_csv_files_models_are_found_on_a_time_sliced_node_of_a_dump(report):
    labels = {"nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.count": "1"}
    node = {"metadata": {"name": "n", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": "4"}}}

    made = report(nodes=listed(Node=[node]), pods=HEADING + "p,1,1,1,500,t4\n")

    assert (made["gpus"], made["allocated_percent"]) == (1, 50)


def test_a_daemon_set_keeps_its_node_and_its_cpus(report):
    daemon = pod_json(
        {"resources": {"requests": {"cpu": "8"}}}, node="n1", ownerReferences=[{"kind": "DaemonSet"}]
    )
    whole = pod_json({"resources": {"limits": {"cpu": "1", "nvidia.com/gpu": "1"}}})

    made = report(pods=listed(Pod=[daemon, *[whole] * 4]))

    assert (made["pods"], made["allocated_percent"]) == (4, 50)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace("1000;", "1000,00;"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", ").upper(),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: ",,\n" + text.replace("\n", ",,\n") + ",,,,\n\n",
        lambda text: '"rack; row; a; b; c; d; e; f, g",' + text.rstrip().replace("\n", "\nx,"),
        lambda text: text.replace("000,", "000.0,").rstrip(),
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(report, save):
    assert report(nodes=save(NODES), pods=save(PODS)) == report()


@pytest.mark.parametrize(
    ("files", "options", "phrase"),
    [
        ({"pods": PODS + "x,1.000,1,1,500,\n"}, [], "pods, line 7: cpu_milli must be a whole number"),
        ({"pods": "\n\n" + PODS + 'x,"1,000",1,1,500,\n'}, [], "pods, line 9: cpu_milli"),
        ({"pods": PODS + "x,1,000,1,1,500,T4\n"}, [], "line 7: it has 7 cells"),
        ({"pods": PODS + "x,1,1,1,1001,\n"}, [], "line 7: gpu_milli must be a whole number from 0 to 1000"),
        ({"pods": PODS + "x,1,1,1,0,\n"}, [], "line 7: gpu_milli is 0"),
        ({"pods": PODS + "x,1\n"}, [], "line 7: memory_mib"),
        ({"pods": PODS + 'x,"1\n'}, [], "line 7: a quote is opened"),
        ({"pods": PODS + "x,\x1b[2J,1,1,1,\n"}, [], r"\x1b"),
        ({"pods": PODS + "x,1,1,1,1,T4\n"}, [], "line 7: no card is of the model 'T4'"),
        ({"nodes": NODES + "Total,16000,8192,4,\n"}, [], "line 4: it is a row of totals"),
        ({"nodes": NODES + "n3,0,1,1,\n"}, [], "line 4: cpu_milli and memory_mib must be above 0"),
        ({"pods": yaml.safe_dump(listed(Pod=[])) * 2}, [], "---"),
        ({"pods": {"kind": "List", "items": [pod_json()]}}, [], "item 1: its kind"),
        ({"pods": listed(pod=[pod_json()])}, [], "item 1: its kind"),
        ({"pods": NODES}, [], "lacks name, num_gpu, gpu_milli"),
        ({"pods": ""}, [], "pods: it is empty"),
        ({"pods": "```yaml\nkind: Pod\n```\n"}, [], "remove any text above"),
        ({"pods": HEADING}, [], "no unfinished pod that asks for a card"),
        ({"pods": PODS.encode("utf-16")}, [], "not UTF-8"),
        ({"pods": listed(Pod=[pod_json(gpu(100))])}, [], "gpu_memory_mib"),
        ({"pods": listed(Pod=[pod_json(gpu("lots"))])}, [], "pods, pod 'ml/p'"),
        ({"pods": listed(Pod=[{"spec": {"containers": 3}}])}, [], "item 1"),
        ({"pods": '{"items": [1'}, [], "truncated"),
        ({"pods": "items: 3"}, [], "Kubernetes objects"),
        ({"nodes": NODES + "n1,1,1,1,T4\n"}, [], "'n1' twice"),
        ({"nodes": listed(Node=[])}, [], "no schedulable node"),
        ({"nodes": NODES.replace("model", "GPU")}, [], "two columns called gpu"),
        ({"pods": PODS.replace("gpu_spec", "gpu_spec,gpu_spec")}, [], "two columns called gpu_spec"),
        ({"pods": HEADING + "a,1,1,1,1,\n" + "b,1,1,0,0,\n" * 25}, ["--load", "10"], "over 1,000,000 of"),
        ({}, ["--load", "130"], "such as 1.3"),
        ({}, ["--load", "nan"], "such as 1.3"),
        ({}, ["--add-nodes", "1", "--like", "n9"], "'n9'"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(run, files, options, phrase):
    done = run(*options, **files)

    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert phrase in done.stderr


POD = "kind: Pod\nmetadata:\n  name: train\n"


@pytest.mark.parametrize(
    ("pods", "place", "cause"),
    [
        (
            POD + "spec:\n  priority: high\n",
            "item 1 ('train'): spec.priority",
            "must be a whole number, not text",
        ),
        (
            f"{POD}---\n{POD}spec: {{containers: app}}\n",
            "item 2 ('train'): spec.containers",
            "must be a list",
        ),
        (POD + "  labels: {version: 1}\n", "item 1 ('train'): metadata.labels", "must be text"),
        (POD + "\tlabels: {}\n", "line 4", "spaces here, not a tab"),
        (POD + " labels: {}\n", "line 4", "indentation"),
        (POD + "  namespace: 'ml\n", "line 4", "quote is opened and never closed"),
        (POD + "  namespace: a: b\n", "line 4", "put the text in quotes"),
        (POD + POD, "line 4", "put a line with --- between"),
        ('{\n"items": [\n{"kind": "Pod"}\n{"kind": "Pod"}]}', "line 4", "missing or extra comma"),
        ('{\n"items": [{"kind": "Pod"},]}', "line 2", "no comma before a closing bracket"),
        ('{"items": []}\n{"items": []}', "line 2", "one `kubectl get -o json`"),
        (PODS + 'x,"1"2,1,1,500,\n', "line 7", "closing quote"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_explained_without_the_parsers_words(
    run, tmp_path, pods, place, cause
):
    message = run(pods=pods).stderr

    assert message.startswith(f"error: {tmp_path / 'pods'}, {place}")
    assert cause in message
    assert not re.search(r"[Ee]xpected|\$\.|while (scanning|parsing)|<unicode|malformed|byte", message)


def test_a_file_over_a_gibibyte_is_refused(run, tmp_path):
    with (huge := tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30 + 1)

    done = run("--pods", str(huge))

    assert (done.exit_code, done.stdout) == (1, "")
    assert "huge: a file may not exceed 1 GiB" in done.stderr


def test_the_table_and_the_chart(run):
    lines = run("--plot").stdout.splitlines()

    assert lines[0] == "5 pods, asking for 78% of 4 GPUs on 2 nodes"
    assert lines[4].split() == ["spread", "28.12%", "1.1", "1", "4", "1"]
    top = lines[lines.index("GPU allocated") + 1]
    assert (top.split()[0], top[-1]) == ("79.0%", "#")
    assert json.loads(run("--plot", "-o", "json").stdout)["gpus"] == 4


@pytest.mark.skipif(not TRACE.is_dir(), reason=f"Alibaba's trace is not in {os.path.relpath(TRACE)}")
@pytest.mark.parametrize(("trace", "target"), [("default", 95.7), ("gpushare100", 87.0)])
def test_tight_packs_the_published_traces_better_than_their_record(report, trace, target):
    files = {"nodes": "openb_node_list_gpu_node.csv", "pods": f"openb_pod_list_{trace}.csv"}

    made = report("--load", "1.3", **{name: (TRACE / file).read_bytes() for name, file in files.items()})

    assert made["allocated_percent"] >= target
