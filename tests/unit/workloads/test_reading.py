"""Which declaration counts, and what each says. test_recordings.py has the pods of real controllers."""

import pytest

from tests.builders import gpu
from tests.unit.workloads.known import Known, made_pod
from tonnage.model.errors import Invalid
from tonnage.model.gang import Segment
from tonnage.workloads import keys, objects
from tonnage.workloads.declaration import short_name

GANG, LABELLED = {"tonnage.io/gang": "true"}, {"scheduling.x-k8s.io/pod-group": "g"}
IN_VOLCANO = {keys.VOLCANO_GROUP: "g"}
LEAF, SPINE = "fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"


def job(annotations=GANG, status=None, **spec):
    return Known().add(
        objects.JOB, "train", {"parallelism": 4} | spec, annotations=annotations, status=status
    )


def of_job(index=0, annotations=None, **rest):
    notes = ({} if index is None else {keys.COMPLETION_INDEX: str(index)}) | (annotations or {})
    return made_pod(owner=("Job", "train"), annotations=notes, **rest)


@pytest.mark.parametrize(
    ("known", "size"),
    [
        (job(), 4),
        (job({"tonnage.io/gang": " True\n"}), 4),
        (Known().add(objects.JOB, "train", {"parallelism": 4}, labels=GANG), 4),
        (job(completions=3), 3),
        (job(completions=6, status={"succeeded": 5}), 1),
        (job(completions=6, status={"failedIndexes": "0,2-4"}), 2),
        (job({}), None),
        (Known(), None),
    ],
)
def test_a_job_is_a_gang_of_the_pods_that_it_runs_at_once(known, size):
    declared = known.read(of_job())
    assert (declared and declared.size) == size


def test_tonnages_own_keys_outrank_all_others():
    known = job(GANG | {keys.KAI_REQUIRED: SPINE}).add(objects.PLUGINS_GROUP, "g", {"minMember": 3})
    own = {"tonnage.io/gang-size": "2", "tonnage.io/required-topology": LEAF, keys.KUEUE_REQUIRED: "rack"}

    sized = known.read(of_job(labels=LABELLED, annotations=own))
    annotated = known.read(of_job(labels=LABELLED))

    assert (sized.name, sized.size, sized.required, sized.segments) == ("g", 2, LEAF, ())
    assert (annotated.name, annotated.size, annotated.required) == ("train", 4, SPINE)
    assert known.read(of_job(labels=LABELLED, annotations={"tonnage.io/gang": "false"})) is None
    assert known.read(made_pod(labels=LABELLED)).size == 3


def test_a_pod_group_is_its_owners_gang_or_else_each_jobs():
    by_hand = Known().add(objects.PLUGINS_GROUP, "g", {"minMember": 2})
    owned = Known().add(objects.PLUGINS_GROUP, "g", {"minMember": 2}, ownerReferences=[{"uid": "ray"}])
    pods = [made_pod(owner=("Job", name), labels=LABELLED) for name in "ab"]

    assert [len({known.read(pod).owner for pod in pods}) for known in (by_hand, owned)] == [2, 1]


def test_a_group_of_one_with_no_topology_is_no_gang():
    assert (
        Known().add(objects.VOLCANO_GROUP, "g", {"minMember": 1}).read(made_pod(annotations=IN_VOLCANO))
        is None
    )


@pytest.mark.parametrize(
    ("wanted", "tiers", "required", "preferred"),
    [
        ({"highestTierAllowed": 1}, (), LEAF, ""),
        ({"mode": "soft", "highestTierAllowed": 2}, (), "", SPINE),
        ({"highestTierName": "spine"}, (), SPINE, ""),
        ({"highestTierAllowed": 2}, ("kubernetes.io/hostname", "a.io/rack", "a.io/hall"), "a.io/hall", ""),
        ({"highestTierName": "rack"}, ("a.io/rack",), "a.io/rack", ""),
    ],
)
def test_volcanos_tiers_are_node_labels(wanted, tiers, required, preferred):
    known = Known(tiers).add(objects.VOLCANO_GROUP, "g", {"minMember": 2, "networkTopology": wanted})
    declared = known.read(made_pod(annotations=IN_VOLCANO))
    assert (declared.required, declared.preferred) == (required, preferred)


def test_volcanos_sub_groups_are_segments_and_raise_the_minimum():
    policy = {"name": "tp", "subGroupSize": 2, "minSubGroups": 3, "matchLabelKeys": ["part"]}
    policy |= {
        "labelSelector": {"matchLabels": {"role": "worker"}},
        "networkTopology": {"highestTierAllowed": 1},
    }
    known = Known().add(objects.VOLCANO_GROUP, "g", {"minMember": 1, "subGroupPolicy": [policy]})

    worker = known.read(made_pod(annotations=IN_VOLCANO, labels={"role": "worker", "part": "1"}))

    assert (worker.size, worker.segments) == (6, (Segment(LEAF, "tp/1", 2),))
    assert known.read(made_pod(annotations=IN_VOLCANO)).segments == ()


def test_kubernetes_own_pod_group_by_its_schema():
    spec = {
        "schedulingPolicy": {"gang": {"minCount": 3}},
        "schedulingConstraints": {"topology": [{"key": LEAF}]},
    }
    known = Known().add(objects.KUBERNETES_GROUP, "g", spec)
    known.add(objects.KUBERNETES_GROUP, "basic", {"schedulingPolicy": {"basic": {}}})

    gang, basic = (
        known.read(made_pod(spec={"schedulingGroup": {"podGroupName": n}})) for n in ("g", "basic")
    )

    assert (gang.name, gang.size, gang.required, basic) == ("g", 3, LEAF, None)


def test_each_replica_of_a_workloads_group_is_a_gang_by_its_schema():
    groups = [
        {"name": "driver", "policy": {"basic": {}}},
        {"name": "workers", "policy": {"gang": {"minCount": 4}}},
    ]
    known = Known().add(objects.KUBERNETES_WORKLOAD, "w", {"podGroups": groups})

    def read(group, replica=""):
        return known.read(
            made_pod(spec={"workloadRef": {"name": "w", "podGroup": group, "podGroupReplicaKey": replica}})
        )

    assert [(each.name, each.size) for each in (read("workers", "0"), read("workers", "1"))] == [
        ("w-workers-0", 4),
        ("w-workers-1", 4),
    ]
    assert read("driver") is None
    with pytest.raises(Invalid, match=r"spec\.workloadRef\.podGroup"):
        read("other")


@pytest.mark.parametrize(
    "notes",
    [
        {keys.KUEUE_SLICE_TOPOLOGY: LEAF, keys.KUEUE_SLICE_SIZE: "2"},
        {keys.KAI_SEGMENT_REQUIRED: LEAF, keys.KAI_SEGMENT_SIZE: "2"},
        {keys.KUEUE_SLICE_LEVELS: f'[{{"topology": "{LEAF}", "size": 2}}]'},
    ],
)
def test_consecutive_ranks_share_a_segment(notes):
    [a], [b], [c], [d] = (job().read(of_job(index, notes)).segments for index in range(4))
    assert (a == b != c == d, a.key, a.size) == (True, LEAF, 2)


def job_set(*jobs, **spec):
    return Known().add(objects.JOB_SET, "set", {"replicatedJobs": list(jobs)} | spec, annotations=GANG)


def replicated(name, pods=1, **after):
    template = {"spec": {"parallelism": pods, "template": {"spec": {"containers": [gpu(1000)]}}}}
    return {
        "name": name,
        "template": template,
        "dependsOn": [{"name": k, "status": v} for k, v in after.items()],
    }


def of_set(role, attempt="0"):
    labels = {keys.JOBSET_NAME: "set", keys.JOBSET_ROLE: role, keys.JOBSET_ATTEMPT: attempt}
    return made_pod(labels=labels | {keys.JOBSET_JOB_INDEX: "0"}, annotations={keys.COMPLETION_INDEX: "0"})


def test_jobs_that_never_run_together_are_separate_gangs():
    known = job_set(
        replicated("fetch"), replicated("train", 4, fetch="Complete"), replicated("eval", 2, train="Ready")
    )
    fetch, train = known.read(of_set("fetch")), known.read(of_set("train"))

    assert (fetch, train.size, train.roles) == (None, 6, {"train", "eval"})
    assert [pod.metadata.name for pod in known.later(of_set("train"))] == ["set-eval-0-0", "set-eval-0-1"]
    assert known.read(of_set("train", attempt="1")).owner != train.owner


def test_a_later_pod_of_a_stateful_set_has_no_other_pods_volume():
    known = Known().add(
        objects.STATEFUL_SET, "db", {"replicas": 3, "ordinals": {"start": 5}}, annotations=GANG
    )
    volumes = [
        {"name": n, "persistentVolumeClaim": {"claimName": c}} for n, c in (("a", "a-db-5"), ("b", "all"))
    ]

    later = known.later(made_pod("db-5", owner=("StatefulSet", "db"), spec={"volumes": volumes}))

    assert [(pod.metadata.name, [v.name for v in pod.spec.volumes]) for pod in later] == [
        ("db-6", ["b"]),
        ("db-7", ["b"]),
    ]


def test_later_members_of_another_job_have_the_same_owner_under_a_pod_group():
    known = Known().add(objects.PLUGINS_GROUP, "g", {"minMember": 3})
    in_order = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}
    known.add(objects.JOB_SET, "set", {"replicatedJobs": [replicated("a"), replicated("b", 2)]} | in_order)

    a, b = (made_pod(owner=("Job", role), labels=of_set(role).metadata.labels | LABELLED) for role in "ab")

    assert known.read(a).owner == known.read(b).owner


def test_a_new_leader_does_not_join_the_workers_of_the_old_one():
    known = Known().add(objects.LEADER_WORKER_SET, "s", {})
    known.add(objects.STATEFUL_SET, "s-0", {}, ownerReferences=[{"kind": "Pod", "uid": "old"}])

    def owner_of(name, index, stateful_set):
        labels = {keys.LWS_NAME: "s", keys.LWS_GROUP_INDEX: "0", keys.LWS_WORKER_INDEX: index}
        pod = made_pod(
            name, owner=("StatefulSet", stateful_set), labels=labels, annotations={keys.LWS_SIZE: "2"}
        )
        return known.read(pod).owner

    assert owner_of("old", "0", "s") == owner_of("worker", "1", "s-0") != owner_of("new", "0", "s")


def test_a_launcher_that_is_made_later_is_of_the_gang_that_the_workers_template_declares():
    roles = {"Worker": {"replicas": 2}, "Launcher": {"template": {"spec": {"containers": [gpu(1000)]}}}}
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles}
    worker = made_pod(
        labels={keys.KUBEFLOW_OPERATOR: "mpi-operator", keys.KUBEFLOW_JOB: "m"}, annotations=GANG
    )

    assert [pod.metadata.name for pod in Known().add(objects.MPI_JOB, "m", spec).later(worker)] == [
        "m-launcher"
    ]


def test_volcanos_task_minimums_yield_to_a_smaller_minimum_as_in_volcano():
    known, pod = volcano(minMember=2, minTaskMember={"worker": 8})
    assert (known.read(pod).size, known.read(pod).task_minimums) == (2, ())


def volcano(**spec):
    return Known().add(objects.VOLCANO_GROUP, "g", spec), made_pod(annotations=IN_VOLCANO)


@pytest.mark.parametrize(
    ("known", "pod", "field"),
    [
        (*volcano(minMember=5000), "spec.minMember"),
        (*volcano(minMember=2, networkTopology={"mode": "firm"}), "spec.networkTopology.mode"),
        (*volcano(networkTopology={"highestTierName": "pod"}), "highestTierName"),
        (*volcano(networkTopology={"highestTierAllowed": 99}), "highestTierAllowed"),
        (job(parallelism=5000), of_job(), "spec.parallelism"),
        (job({"tonnage.io/gang": "yes"}), of_job(), "tonnage.io/gang"),
        (job({}), of_job(annotations={"tonnage.io/required-topology": LEAF}), "required-topology"),
        (job(GANG | {keys.KAI_REQUIRED: "a rack"}), of_job(), keys.KAI_REQUIRED),
        (job(), of_job(annotations={keys.KUEUE_SLICE_TOPOLOGY: LEAF}), keys.KUEUE_SLICE_SIZE),
        (job(), of_job(annotations={keys.KUEUE_SLICE_LEVELS: "["}), keys.KUEUE_SLICE_LEVELS),
        (
            job(),
            of_job(None, {keys.KAI_SEGMENT_REQUIRED: LEAF, keys.KAI_SEGMENT_SIZE: "2"}),
            "completionMode",
        ),
        (Known(), made_pod(labels={keys.KUEUE_GROUP: "g"}), keys.KUEUE_GROUP_SIZE),
        (Known(), made_pod(labels={keys.LWS_NAME: "s"}, annotations={keys.LWS_SIZE: "x"}), keys.LWS_SIZE),
        (Known(), made_pod(annotations=GANG), "tonnage.io/gang-size"),
    ],
)
def test_a_faulty_declaration_names_its_field(known, pod, field):
    with pytest.raises(Invalid) as error:
        known.read(pod)
    assert field in str(error.value)


def test_long_and_odd_names_stay_apart():
    names = {short_name(name) for name in ("a" * 70, "a" * 71, "a/b", "a b", "a-b")}
    assert (len(names), max(map(len, names)), any("/" in name for name in names)) == (5, 63, False)
