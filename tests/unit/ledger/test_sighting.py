"""A pod's request is read once for all pods with its spec, unless annotations have a say in it."""

from tests.builders import VENDORS, gpu, pod
from tonnage.deviceplugin.pods import read_pod

SHARED = {"name": "app", "resources": {"limits": {"metax-tech.com/sgpu": "1", "metax-tech.com/vcore": "30"}}}


def test_replicas_are_read_once_and_each_keeps_what_is_its_own():
    known, pods = {}, [pod(gpu(4000), name=name, node=name) for name in "ab"] + [pod(gpu(5000))]

    assert [read_pod(VENDORS, each, known) for each in pods] == [read_pod(VENDORS, each) for each in pods]
    assert len(known) == 2


def test_an_annotation_that_changes_the_request_is_always_read():
    known, pods = {}, [pod(SHARED, annotations={"metax-tech.com/sgpu-app-class": "online"}), pod(SHARED)]

    assert [read_pod(VENDORS, each, known).asks[0].cores for each in pods] == [0, 30]


def test_a_huge_spec_is_not_kept():
    known = {}

    read_pod(VENDORS, pod(gpu(4000) | {"env": [{"name": "A", "value": "x" * 5000}]}), known)

    assert known == {}
