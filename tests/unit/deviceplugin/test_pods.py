"""A pod's request is read once for all pods with its spec, unless annotations have a say in it."""

from tests.builders import VENDORS, gpu, pod
from tonnage.deviceplugin.pods import read_pod

SHARED = {"name": "app", "resources": {"limits": {"metax-tech.com/sgpu": "1", "metax-tech.com/vcore": "30"}}}


def test_replicas_are_read_once_and_each_keeps_what_is_its_own():
    cache, pods = {}, [pod(gpu(4000), name=name, node=name) for name in "ab"] + [pod(gpu(5000))]

    assert [read_pod(VENDORS, made, cache) for made in pods] == [read_pod(VENDORS, made) for made in pods]
    assert len(cache) == 2


def test_an_annotation_that_changes_the_request_is_always_read():
    cache, pods = {}, [pod(SHARED, annotations={"metax-tech.com/sgpu-app-class": "online"}), pod(SHARED)]

    assert [read_pod(VENDORS, made, cache).asks[0].cores for made in pods] == [0, 30]


def test_a_huge_spec_is_not_kept():
    cache = {}

    read_pod(VENDORS, pod(gpu(4000) | {"env": [{"name": "A", "value": "x" * 5000}]}), cache)

    assert cache == {}
