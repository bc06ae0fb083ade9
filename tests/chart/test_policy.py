"""The admission policy, the webhook and the people's roles, on the real API server."""

import pytest

from tests.chart.api import HOME, Denied, wait
from tests.chart.helm import NAMESPACE, render
from tests.chart.release import REPLICAS
from tests.support.world import BY_HAND, container
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors

ALLOCATED = "hami.io/vgpu-devices-allocated"
KEYS = sorted({key for vendor in Vendors(DeviceConfig()) for key in vendor.spec.written_keys})
FORGED = {"metadata": {"annotations": {ALLOCATED: "GPU-0,NVIDIA,1,0:;"}}}


def refused(api, method, path, body):
    """The annotation that the policy names."""
    with pytest.raises(Denied, match="only Tonnage and the device plugins may write") as caught:
        api(method, path, body)
    assert caught.value.status == 403
    return str(caught.value).partition("may write ")[2].partition(";")[0]


@pytest.fixture
async def running(world):
    await world.add_node()
    await world.add_pod("p", mem=1000)
    return await world.running("p")


async def test_even_an_administrator_cannot_write_any_vendors_allocation(release, world):
    await world.add_pod("p", container(gpu=0))

    for key in (*KEYS, "hami.io/bind-phase", "hami.io/vgpu-node"):
        patch = {"metadata": {"annotations": {key: "x"}}}
        assert refused(release.api, "PATCH", f"{world.pods_path}/p", patch) == key


async def test_an_allocation_cannot_be_changed_or_removed(release, world, running):
    for path in (f"{world.pods_path}/p", f"{world.pods_path}/p/status"):
        assert refused(release.api, "PATCH", path, FORGED) == ALLOCATED
        assert (
            refused(release.api, "PATCH", path, {"metadata": {"annotations": {ALLOCATED: None}}}) == ALLOCATED
        )
        assert refused(release.api, "PATCH", path, {"metadata": {"annotations": None}})


async def test_a_binding_cannot_carry_one(release, world):
    await world.add_pod("p", container(gpu=0), scheduler=BY_HAND)
    plain = {"metadata": {"name": "p"}, "target": {"name": "somewhere"}}
    forged = plain | {"metadata": {"name": "p"} | FORGED["metadata"]}

    for path in (f"{world.pods_path}/p/binding", f"/api/v1/namespaces/{world.namespace}/bindings"):
        assert refused(release.api, "POST", path, forged) == ALLOCATED
    release.api("POST", f"{world.pods_path}/p/binding", plain)
    assert (await world.pod("p"))["spec"]["nodeName"] == "somewhere"


async def test_a_pod_that_skips_the_webhook_cannot_bring_one(release, world):
    pod = world.manifest("p", mem=1, labels={"hami.io/webhook": "ignore"}, **FORGED["metadata"])

    assert refused(release.api, "POST", world.pods_path, pod) == ALLOCATED


async def test_a_copy_of_a_running_pod_runs(release, world, running):
    del running["spec"]["nodeName"]
    metadata = {"name": "copy", "annotations": running["metadata"]["annotations"]}

    made = release.api("POST", world.pods_path, {"metadata": metadata, "spec": running["spec"]})

    assert ALLOCATED in metadata["annotations"]
    assert ALLOCATED not in made["metadata"]["annotations"]
    await world.running("copy")


async def test_other_edits_and_deletion_go_through(release, world, running):
    path = f"{world.pods_path}/p"
    edit = {"annotations": {"note": "mine"}, "labels": {"team": "a"}, "finalizers": ["example.com/hold"]}
    release.api("PATCH", path, {"metadata": edit})
    release.api("PATCH", f"{path}/status", {"status": {"message": "fine"}})
    release.api("DELETE", path, {"gracePeriodSeconds": 0})
    release.api("PATCH", path, {"metadata": {"finalizers": None}})

    assert await world.pods() == []


async def test_hamis_accounts_are_trusted_only_in_their_own_namespace(release, world, running):
    namesake = release.api.new_account("hami-scheduler", world.namespace)
    real = release.api.new_account("hami-scheduler", "kube-system")

    def authorized(api):
        review = {"spec": {"resourceAttributes": {"verb": "patch", "resource": "pods"}}}
        return api("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"][
            "allowed"
        ]

    wait(lambda: authorized(namesake) and authorized(real))
    patch = {"metadata": {"annotations": {"hami.io/bind-time": "1"}}}

    assert refused(namesake, "PATCH", f"{world.pods_path}/p", patch) == "hami.io/bind-time"
    assert real("PATCH", f"{world.pods_path}/p", patch)["metadata"]["annotations"]["hami.io/bind-time"] == "1"


async def test_only_device_pods_need_the_webhook(release, world):
    admission = release.pod("admission")
    admission.stop()
    try:
        await world.add_pod("plain", container(gpu=0))
        with pytest.raises(Denied, match=r'failed calling webhook "device-pods\.tonnage\.io"') as refusal:
            release.api("POST", world.pods_path, world.manifest("device", mem=1))
        assert release.api.secret("tonnage-admission-token")["token"] not in str(refusal.value)
    finally:
        admission.start()
        wait(lambda: admission.passes("readinessProbe"))

    assert (await world.add_pod("device", mem=1))["spec"]["schedulerName"] == "tonnage-scheduler"


async def test_our_priority_classes_serve_no_other_namespace(release, world):
    classes = render().names("PriorityClass")
    assert {release.pod(name).pod["spec"]["priorityClassName"] for name in REPLICAS} == classes

    for name in classes:
        for cards in (0, 1):
            pod = world.manifest("p", gpu=cards, spec={"priorityClassName": name})
            with pytest.raises(Denied, match="only for Tonnage's own pods"):
                release.api("POST", world.pods_path, pod)


def test_all_pods_but_the_agent_meet_the_restricted_standard(release):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    release.api("POST", "/api/v1/namespaces", {"metadata": {"name": "restricted", "labels": labels}})
    release.api.new_account("any", "restricted", role=None)
    violators = []
    for name in REPLICAS:
        spec = release.pod(name).pod["spec"] | {"serviceAccountName": "any"}
        spec |= {"priorityClassName": None, "priority": None, "preemptionPolicy": None}
        pod = {"metadata": {"name": name}, "spec": spec}
        try:
            release.api("POST", "/api/v1/namespaces/restricted/pods?dryRun=All", pod)
        except Denied as denied:
            violators.append((name, "violates PodSecurity" in str(denied)))

    assert violators == [("agent", True)]


@pytest.mark.parametrize(
    ("verb", "resource", "name", "allowed"),
    [
        ("get", "secrets", "tonnage-nats-reader", True),
        ("get", "secrets", "tonnage-nats-operator", False),
        ("get", "secrets", "tonnage-nats-scheduler", False),
        ("list", "secrets", "", False),
        ("get", "configmaps", "tonnage-settings", True),
        ("list", "pods", "", True),
        ("create", "pods/portforward", "tonnage-nats-2", True),
        ("get", "pods/portforward", "tonnage-nats-0", True),
        ("create", "pods/portforward", "tonnage-scheduler-0", False),
        ("create", "pods/exec", "tonnage-nats-0", False),
    ],
)
def test_what_a_reader_may_do(release, verb, resource, name, allowed):
    resource, _, subresource = resource.partition("/")
    asked = {
        "namespace": NAMESPACE,
        "verb": verb,
        "resource": resource,
        "subresource": subresource,
        "name": name,
    }
    review = {"spec": {"user": "ada", "resourceAttributes": asked}}

    assert (
        release.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]
        is allowed
    )


def test_the_readers_secret_leads_to_the_servers(release):
    secret = release.api.secret("tonnage-nats-reader")
    pods = release.api("GET", f"{HOME}/pods?labelSelector={secret['pods']}")["items"]

    assert sorted(secret) == ["ca.crt", "password", "pods", "url", "user"]
    assert secret["url"] == f"tls://tonnage-nats.{NAMESPACE}.svc:4222"
    assert [pod["metadata"]["name"] for pod in pods] == ["tonnage-nats-0", "tonnage-nats-1", "tonnage-nats-2"]
