"""The field numbers are the kubelet's, so these messages are spelt out in bytes."""

import subprocess
import sys
from pathlib import Path

from tonnage_agent.kubelet import api

SERVICES = Path(__file__).parents[4] / "services"


def field(number, *parts):
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def varint(number, value):
    return bytes([number << 3, value])


def test_registration():
    request = api.RegisterRequest(version="v", endpoint="e", resource_name="r", options=api.OPTIONS)

    assert request.SerializeToString() == field(1, b"v") + field(2, b"e") + field(3, b"r") + field(
        4, varint(2, 1)
    )


def test_devices():
    reply = api.ListAndWatchResponse(devices=[{"id": "a", "health": "h", "topology": {"nodes": [{"id": 1}]}}])

    assert reply.SerializeToString() == field(
        1, field(1, b"a"), field(2, b"h"), field(3, field(1, varint(1, 1)))
    )


def test_preference():
    raw = field(1, field(1, b"a"), field(1, b"b"), field(2, b"b"), varint(3, 2))
    (request,) = api.PreferredAllocationRequest.FromString(raw).containers

    assert (request.available, request.must_include, request.size) == (["a", "b"], ["b"], 2)
    assert api.PreferredAllocationResponse(containers=[{"ids": ["a"]}]).SerializeToString() == field(
        1, field(1, b"a")
    )


def test_allocation():
    mount = {"container_path": "c", "host_path": "h", "read_only": True}
    reply = api.AllocateResponse(containers=[{"envs": [{"key": "k", "value": "v"}], "mounts": [mount]}])

    assert api.AllocateRequest.FromString(field(1, field(1, b"a"))).containers[0].ids == ["a"]
    assert reply.SerializeToString() == field(
        1, field(1, field(1, b"k"), field(2, b"v")), field(2, field(1, b"c"), field(2, b"h"), varint(3, 1))
    )


def test_device_nodes_and_cdi_devices():
    node = {"container_path": "c", "host_path": "h", "permissions": "rw"}
    reply = api.ContainerAllocateResponse(devices=[node], cdi_devices=[{"name": "n"}])

    assert reply.SerializeToString() == field(3, field(1, b"c"), field(2, b"h"), field(3, b"rw")) + field(
        5, field(1, b"n")
    )


def test_pod_resources():
    container = field(3, field(1, b"main"), field(2, field(1, b"r"), field(2, b"id")))
    (pod,) = api.ListPodResourcesResponse.FromString(field(1, field(1, b"p"), field(2, b"n"), container)).pods

    assert (pod.name, pod.namespace, pod.containers[0].name) == ("p", "n", "main")
    assert [(each.resource_name, each.ids) for each in pod.containers[0].devices] == [("r", ["id"])]


def test_the_committed_classes_are_what_the_proto_files_give(tmp_path):
    def generated(root):
        return {path.name: path.read_text() for path in root.glob("tonnage_agent/protos/*_pb2.py*")}

    options = [f"--proto_path={SERVICES}", f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]
    sources = SERVICES.glob("tonnage_agent/protos/*.proto")
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *sources], check=True)

    assert len(generated(tmp_path)) == 4
    assert generated(SERVICES) == generated(tmp_path), "run `make protos`"
