import pytest

from tests.unit.topology.builders import CLIQUE, params, refusal
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.params import (
    InfinibandParams,
    K8sParams,
    ModelParams,
    NfdParams,
    Partition,
    PodSelector,
    RateLimitParams,
    SlinkyParams,
    SlurmParams,
)

SLINKY = {
    "namespace": "slurm",
    "podSelector": {"matchLabels": {"app": "worker"}},
    "topologyConfigmapName": "extra",
    "topologyConfigPath": "topology.conf",
}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"MODELFILENAME": "a", "trimtiers": " 1 "}, ModelParams(model_file_name="a", trim_tiers=1)),
        ({"model_path": "a", "trimTiers": None}, ModelParams(model_path="a")),
        ({"block_sizes": "2, 4,"}, SlurmParams(block_sizes=(2, 4))),
        (
            {"blockSizes": ["2", 4.0], "reconfigure": "True"},
            SlurmParams(block_sizes=(2, 4), reconfigure=True),
        ),
        ({"blockSizes": 8, "plugin": ""}, SlurmParams(block_sizes=(8,))),
        ({"topologies": {"P": {"Nodes": 7}}}, SlurmParams(topologies={"P": Partition(nodes=("7",))})),
        ({"nodeSelector": {"A": True, "b": 1}}, K8sParams(node_selector={"A": "true", "b": "1"})),
        ({"useGpuCliqueLabel": " false "}, K8sParams(use_gpu_clique_label=False)),
        ({"cleanup": False}, NfdParams(cleanup=False)),
        ({"adapters": "mlx5_0"}, InfinibandParams(adapters=("mlx5_0",))),
        ({"kubeQPS": " 2.5", "kubeBurst": "20"}, RateLimitParams(kube_qps=2.5, kube_burst=20)),
        ({"kubeqps": 0.1, "kubeBurst": 0}, RateLimitParams(kube_qps=0.1)),
        ({"kubeQPS": " ", "kubeBurst": ""}, RateLimitParams(kube_qps=0, kube_burst=0)),
    ],
)
def test_names_in_any_case_and_scalars_of_any_type(given, expected):
    assert params(type(expected), **given) == expected


def test_unknown_keys_are_ignored_and_listed():
    ignored = []
    decoded = decode({"plugn": 1, "topologies": {"p": {"node": 1}}}, SlurmParams, "params", ignored)
    assert decoded == SlurmParams(topologies={"p": Partition()})
    assert ignored == [
        "params: 'plugn' means nothing here, and was ignored",
        "params.topologies['p']: 'node' means nothing here, and was ignored",
    ]


@pytest.mark.parametrize("key", ["kubeQPS", "kubeBurst"])
@pytest.mark.parametrize("value", [-1, "-1", "NaN", "inf", "fast", True, [5], 10**10])
def test_a_bad_rate_limit_is_refused(key, value):
    assert refusal(params, RateLimitParams, **{key: value}).startswith(f"params.{key}: Expected")


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (RateLimitParams, {"kubeQPS": 0.01}, ": kubeQPS must be at least 0.1"),
        (RateLimitParams, {"kubeBurst": 1.5}, ".kubeBurst: Expected `int`, got `float`"),
        (ModelParams, {"trimTiers": 3}, ".trimTiers: Expected `int` <= 2"),
        (ModelParams, {"trimTiers": -1}, ".trimTiers: Expected `int` >= 0"),
        (K8sParams, {"fabricLabels": ["a"] * 33}, ".fabricLabels: Expected `array` of length <= 32"),
        (SlurmParams, {"blockSizes": -1}, ".blockSizes[0]: Expected `int` >= 1"),
        (SlurmParams, {"blockSizes": [1, 65537]}, ".blockSizes[1]: Expected `int` <= 65536"),
        (SlurmParams, {"blockSizes": [1] * 21}, ".blockSizes: Expected `array` of length <= 20"),
        (SlurmParams, {"blockSizes": [1], "block_sizes": "2"}, ".blockSizes is set twice"),
        (SlurmParams, {"blockName": {"nodeNameRegexp": "a"}}, ".blockName: Object missing required field"),
        (SlurmParams, {"blockName": {"nodeNameRegexp": "a" * 1025}}, ".blockName.nodeNameRegexp: Expected"),
        (SlurmParams, {"blockName": {"format": "a" * 254}}, ".blockName.format: Expected"),
        (SlurmParams, {"plugin": "tree"}, ".plugin must be topology/block or topology/flat or topology/tree"),
        (SlurmParams, {"topologies": {"p": {"blockSizes": 0}}}, ".topologies['p'].blockSizes[0]: Expected"),
        (SlurmParams, {"topologies": {str(n): {} for n in range(65)}}, ".topologies: Expected `object` of"),
        (InfinibandParams, {"accelerator": {"source": "nvidia-smi"}}, ".accelerator: source must be none or"),
        (
            InfinibandParams,
            {"accelerator": {"kubernetesLabel": {"key": "-"}}},
            ".accelerator: kubernetesLabel",
        ),
        (SlinkyParams, SLINKY | {"namespace": None}, ": Object missing required field `namespace`"),
        (SlinkyParams, SLINKY | {"namespace": "a/../b"}, ".namespace: must be made of lower-case"),
        (SlinkyParams, SLINKY | {"topologyConfigmapName": "a\n"}, ".topologyConfigmapName: must be made of"),
        (SlinkyParams, SLINKY | {"topologyConfigmapName": "a" * 254}, ".topologyConfigmapName: Expected"),
        (
            SlinkyParams,
            SLINKY | {"topologyConfigPath": "a/b"},
            ".topologyConfigPath: must be a ConfigMap's key",
        ),
        (PodSelector, {}, ": it needs matchLabels or matchExpressions"),
        (PodSelector, {"matchLabels": {"a,b": "c"}}, ": key: 'a,b' is not a valid label key"),
        (PodSelector, {"matchLabels": {"a": "b),c"}}, ": a: 'b),c' is not a valid label value"),
    ],
)
def test_a_bad_param_is_refused_with_its_place(kind, given, message):
    assert refusal(params, kind, **given).removeprefix("params")[: len(message)] == message


def test_a_pod_selector_becomes_a_query():
    expressions = [
        {"key": "b", "operator": "In", "values": ["1", 2]},
        {"key": "c", "operator": "NotIn", "values": ["3"]},
        {"key": "d", "operator": "Exists"},
        {"key": "e", "operator": "DoesNotExist"},
    ]
    selector = params(PodSelector, matchLabels={"a": "x", "blank": ""}, matchExpressions=expressions)
    assert selector.query() == "a in (x),blank in (),b in (1,2),c notin (3),d,!e"


@pytest.mark.parametrize(
    ("given", "label"),
    [
        ({}, ""),
        ({"useGpuCliqueLabel": True}, CLIQUE),
        ({"useGpuCliqueLabel": True, "acceleratorDomainSourceLabel": "own"}, "own"),
    ],
)
def test_the_old_clique_switch_means_the_source_label(given, label):
    assert params(SlinkyParams, **SLINKY, **given).source_label == label
