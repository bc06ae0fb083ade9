"""Which pods and which cards a ResourceQuota counts."""

import re
from collections.abc import Mapping, Set
from functools import lru_cache
from itertools import accumulate

from tonnage.model import keys
from tonnage.model.host import NO_HOST_RESOURCES, parse_host_resources
from tonnage.model.objects import PodSpec, Resources, Scope

# All that any scope can ask of a pod, in the scopes' own words. Most pods have none.
Traits = tuple[str, ...]

_MOST_WORDS = 32  # of a card's type
_CLASS = "PriorityClass"
_OPPOSITES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_OF_PODS = (*_OPPOSITES.values(), "CrossNamespacePodAffinity")
_GRANTED_WITHOUT_DEADLINE = "v1:NotTerminating"


def traits_of(spec: PodSpec) -> Traits:
    traits: Traits = () if _reserves_host(spec) else ("BestEffort",)
    if spec.active_deadline_seconds is not None:
        traits += ("Terminating",)
    if spec.affinity and any(rules and rules.cross_namespaces for rules in spec.affinity.values()):
        traits += ("CrossNamespacePodAffinity",)
    return (*traits, f"{_CLASS}={spec.priority_class_name}") if spec.priority_class_name else traits


def scope_annotations(granted: Traits) -> dict[str, str]:
    """What a Binding must record, so that the pod stays in the scopes under which it was granted its cards.

    A deadline is the one trait that a running pod can gain. If that moved the pod to the `Terminating` scope,
    it would enter that quota unchecked and leave its old one free to be used again.
    """
    return {} if "Terminating" in granted else {keys.GRANTED_SCOPE: _GRANTED_WITHOUT_DEADLINE}


def charged_traits(traits: Traits, annotations: Mapping[str, str]) -> Traits:
    """The traits under which a bound pod is charged, given those that its spec has now."""
    if "Terminating" in traits and annotations.get(keys.GRANTED_SCOPE) == _GRANTED_WITHOUT_DEADLINE:
        return tuple(trait for trait in traits if trait != "Terminating")
    return traits


def covers(scope: Scope, traits: Traits) -> bool:
    name = scope.scope_name
    if name in _OPPOSITES:
        return _OPPOSITES[name] not in traits
    if name != _CLASS:
        # One that is about volumes covers no pod. One from a later Kubernetes might cover any.
        return name in traits if name in _OF_PODS else name != "VolumeAttributesClass"
    own = next((trait.partition("=")[2] for trait in traits if trait.startswith(f"{_CLASS}=")), None)
    found = own in scope.values if scope.operator in ("In", "NotIn") else own is not None
    return found != (scope.operator in ("NotIn", "DoesNotExist"))


def describe_scope(scope: Scope) -> str:
    operator = "" if scope.operator == "Exists" else scope.operator
    return " ".join(filter(None, (scope.scope_name, operator, "|".join(sorted(scope.values)))))


def read_models(text: str) -> tuple[str, ...]:
    return tuple(sorted({words for name in text.split(",") if (words := _words(name))}))


@lru_cache(maxsize=4096)
def matches_model(card_type: str, models: tuple[str, ...]) -> bool:
    """By whole words, so that A10 is not A100; but whatever separates them, so that H-100 is H100."""
    return any_model_among(models, model_spellings(card_type))


def any_model_among(models: tuple[str, ...], known: Set[str]) -> bool:
    """Whether one of the models is among the `spellings` of some card types."""
    return any(model.replace(" ", "") in known for model in models)


@lru_cache(maxsize=1024)
def model_spellings(card_type: str) -> frozenset[str]:
    """Every run of its words, written together."""
    words = _words(card_type).split()[:_MOST_WORDS]
    return frozenset(run for first in range(len(words)) for run in accumulate(words[first:]))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.upper()))


def _reserves_host(spec: PodSpec) -> bool:
    for container in spec.all_containers:
        if _names_host(container.resources):
            return True
    return _names_host(spec.resources)


def _names_host(resources: Resources) -> bool:
    return (
        parse_host_resources(resources.requests) != NO_HOST_RESOURCES
        or parse_host_resources(resources.limits) != NO_HOST_RESOURCES
    )
