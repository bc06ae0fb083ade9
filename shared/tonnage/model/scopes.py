"""Which pods a ResourceQuota counts, by its scopes, and which cards, by their model."""

import re
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from itertools import accumulate

from tonnage.model import keys
from tonnage.model.host import NO_HOST_RESOURCES, parse_host_resources
from tonnage.model.objects import PodSpec, Resources, Scope

# The facts about a pod that a quota's scopes can test, named as the scopes name them: `Terminating`,
# `BestEffort`, `CrossNamespacePodAffinity` and `PriorityClass=NAME`. `tonnage.model.queue` adds those that
# queues test. Most pods have none.
Traits = tuple[str, ...]
MAX_TRAITS = 7

_MAX_WORDS = 32  # of a card's type
_PRIORITY_CLASS = "PriorityClass"
_OPPOSITES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_POD_SCOPES = (*_OPPOSITES.values(), "CrossNamespacePodAffinity")
_GRANTED_WITHOUT_DEADLINE = "v1:NotTerminating"


def traits_of(spec: PodSpec) -> Traits:
    """Return the traits that a pod with this spec has now."""
    traits: Traits = () if _has_cpu_or_memory(spec) else ("BestEffort",)
    if spec.active_deadline_seconds is not None:
        traits += ("Terminating",)
    if spec.affinity and any(rules and rules.cross_namespaces for rules in spec.affinity.values()):
        traits += ("CrossNamespacePodAffinity",)
    return (*traits, f"{_PRIORITY_CLASS}={spec.priority_class_name}") if spec.priority_class_name else traits


def scope_annotations(granted: Traits) -> dict[str, str]:
    """Return the annotations that keep a bound pod in the scopes under which it was granted its cards.

    The Binding records them. A deadline is the one trait that a running pod can gain. If that moved the pod
    to the `Terminating` scope, the pod would enter that quota unchecked and leave its old quota free to be
    used again.
    """
    return {} if "Terminating" in granted else {keys.GRANTED_SCOPE: _GRANTED_WITHOUT_DEADLINE}


def charged_traits(traits: Traits, annotations: Mapping[str, str]) -> Traits:
    """Return the traits under which a bound pod is charged, given the traits that its spec has now."""
    if "Terminating" in traits and _was_granted_without_deadline(annotations):
        return tuple(trait for trait in traits if trait != "Terminating")
    return traits


def _was_granted_without_deadline(annotations: Mapping[str, str]) -> bool:
    """Return whether the pod's Binding recorded it as `NotTerminating`. See `scope_annotations`."""
    return annotations.get(keys.GRANTED_SCOPE) == _GRANTED_WITHOUT_DEADLINE


def covers(scope: Scope, traits: Traits) -> bool:
    """Return whether a pod with these traits is in the scope."""
    name = scope.scope_name
    if name in _OPPOSITES:
        return _OPPOSITES[name] not in traits
    if name != _PRIORITY_CLASS:
        # A scope for volumes covers no pod. An unknown scope, from a later Kubernetes, might cover any.
        return name in traits if name in _POD_SCOPES else name != "VolumeAttributesClass"
    priority_class = next(
        (trait.partition("=")[2] for trait in traits if trait.startswith(f"{_PRIORITY_CLASS}=")), None
    )
    matches = (
        priority_class in scope.values if scope.operator in ("In", "NotIn") else priority_class is not None
    )
    return matches != (scope.operator in ("NotIn", "DoesNotExist"))


def describe_scope(scope: Scope) -> str:
    """Return the scope as it is written in an account's name, such as `PriorityClass In high|low`."""
    operator = "" if scope.operator == "Exists" else scope.operator
    return " ".join(filter(None, (scope.scope_name, operator, "|".join(sorted(scope.values)))))


def read_models(text: str) -> tuple[str, ...]:
    """Parse a comma-separated list of card models: sorted, in upper case and without punctuation."""
    return tuple(sorted({words for name in text.split(",") if (words := _as_words(name))}))


@lru_cache(maxsize=4096)
def matches_model(card_type: str, models: tuple[str, ...]) -> bool:
    """Return whether a card of this type is one of the models.

    Models match by whole words, so that A10 is not A100; but whatever separates the words, so that H-100 is
    H100.
    """
    return any_model_among(models, model_spellings(card_type))


def any_model_among(models: tuple[str, ...], spellings: Set[str]) -> bool:
    """Return whether one of the models is among the `model_spellings` of some card types."""
    return any(model.replace(" ", "") in spellings for model in models)


@lru_cache(maxsize=1024)
def model_spellings(card_type: str) -> frozenset[str]:
    """Return every way to name a card type: `A100-40GB` gives `A100`, `40GB` and `A10040GB`."""
    return _runs_of_whole_words(_as_words(card_type).split()[:_MAX_WORDS])


def _runs_of_whole_words(words: Sequence[str]) -> frozenset[str]:
    """Return each run of consecutive words, joined. No run ends inside a word, or A10 would match A100."""
    return frozenset(run for first in range(len(words)) for run in accumulate(words[first:]))


def _as_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.upper()))


def _has_cpu_or_memory(spec: PodSpec) -> bool:
    for container in spec.all_containers:
        if _names_cpu_or_memory(container.resources):
            return True
    return _names_cpu_or_memory(spec.resources)


def _names_cpu_or_memory(resources: Resources) -> bool:
    return (
        parse_host_resources(resources.requests) != NO_HOST_RESOURCES
        or parse_host_resources(resources.limits) != NO_HOST_RESOURCES
    )
