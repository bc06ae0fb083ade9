"""KAI's annotations for a share of a card, and the scheduler names that operators write."""

import msgspec
import pytest

from tests.builders import VENDORS, container, gpu, pod_json
from tests.support.admission import admit, with_spec
from tonnage.admission.review import with_vendor_defaults
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.runtime.settings import Settings

ALIASES = {"admission": {"schedulerAliases": ["kai-scheduler", "volcano", "hami-scheduler"]}}


def for_kai(annotations, *apps):
    pod = pod_json(*(apps or (container(), container("second"))), annotations=annotations)
    return with_spec(pod, schedulerName="kai-scheduler")


def limits(pod):
    return [each["resources"]["limits"] for each in pod["spec"]["containers"]]


@pytest.mark.parametrize(
    ("annotations", "first", "second"),
    [
        ({"gpu-fraction": "0.5"}, {"gpu": 1, "gpumem_percentage": 50}, {}),
        ({"gpu-fraction": " .07\n"}, {"gpu": 1, "gpumem_percentage": 7}, {}),
        ({"gpu-fraction": "0.125", "gpu-fraction-num-devices": "2"}, {"gpu": 2, "gpumem_percentage": 13}, {}),
        ({"gpu-memory": "4096", "gpu-fraction-container-name": "second"}, {}, {"gpu": 1, "gpumem": 4096}),
    ],
)
def test_they_become_limits(annotations, first, second):
    pod = admit(for_kai(annotations), **ALIASES)
    assert limits(pod) == [container(**each)["resources"]["limits"] for each in (first, second)]
    assert pod["spec"]["schedulerName"] == "tonnage-scheduler"


def test_they_are_left_to_a_real_kai():
    pod = for_kai({"gpu-fraction": "0.5"})
    assert admit(pod) == pod


@pytest.mark.parametrize(
    ("pod", "named"),
    [
        *(
            (for_kai({"gpu-fraction": text}), "gpu-fraction")
            for text in ("0", "0.0", "1.5", "0,5", "50%", "")
        ),
        (for_kai({"gpu-memory": "4Gi"}), "gpu-memory"),
        (for_kai({"gpu-memory": "1", "gpu-fraction": "0.5"}), "both"),
        (for_kai({"gpu-memory": "1", "gpu-fraction-container-name": "x"}), "no such container"),
        (for_kai({"gpu-fraction": "0.5"}, gpu(1000)), "nvidia.com/gpumem"),
    ],
)
def test_a_faulty_one_is_denied(pod, named):
    with pytest.raises(Invalid, match=named):
        admit(pod, **ALIASES)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("volcano", ALIASES, "default-scheduler"),
        ("volcano", {}, "volcano"),
        ("hami-scheduler", {}, "hami-scheduler"),
    ],
)
def test_an_operators_pod_with_no_card_does_not_depend_on_tonnage(name, settings, expected):
    pod = admit(with_spec(pod_json(container()), schedulerName=name), **settings)
    assert pod["spec"]["schedulerName"] == expected


def test_a_template_with_no_containers_is_invalid():
    pod, settings = (
        msgspec.convert(for_kai({"gpu-fraction": "0.5"}) | {"spec": {}}, Pod),
        msgspec.convert(ALIASES, Settings),
    )
    with pytest.raises(Invalid, match="no containers"):
        with_vendor_defaults(pod, settings, VENDORS)
