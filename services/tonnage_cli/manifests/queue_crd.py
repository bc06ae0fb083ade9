"""The CustomResourceDefinition of the Queue, whose fields are those of `tonnage.model.queue`."""

from tonnage.model.queue import MAX_ENTRIES
from tonnage_cli.manifests import Manifest

NAME = "queues.tonnage.io"

_MOST = 1_000_000  # of cards, and of a weight
_YEAR_SECONDS = 31_536_000
_NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
# What a queue's status says in cards, in all and for each model.
_STANDING = {
    "guarantee": "What it can always get back.",
    "use": "What its pods hold.",
    "share": "Its guarantee and its part of the surplus, as far as its pods want them.",
    "borrowed": "What it uses beyond its guarantee.",
    "waiting": "What its waiting pods ask for.",
}


def manifest() -> Manifest:
    """Return the definition, with its schema and the columns of `kubectl get queues`."""
    schema = _object("A team's part of the fleet, in cards.", {"spec": _spec(), "status": _status()})
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {
            "group": "tonnage.io",
            "scope": "Cluster",
            "names": {"kind": "Queue", "listKind": "QueueList", "plural": "queues", "singular": "queue"},
            "versions": [
                version | {"additionalPrinterColumns": _columns(), "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


def _columns() -> list[Manifest]:
    paths = {
        "Parent": ".spec.parent",
        **{name.title(): f".status.{name}" for name in _STANDING},
        "Ready": '.status.conditions[?(@.type=="Ready")].status',
    }
    return [
        *({"name": name, "type": "string", "jsonPath": path} for name, path in paths.items()),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]


def _spec() -> Manifest:
    entry = {
        "model": _field("string", "Part of a card's type, such as H100. If empty, every other card.")
        | {"maxLength": 253},
        "guarantee": _amount("What the queue can always get back."),
        "reserved": _amount("The part of the guarantee that is never lent."),
        "limit": _amount("The most that the queue may use."),
    }
    namespace = {"type": "string", "maxLength": 63, "pattern": _NAME_PATTERN}
    return _object(
        "Whose pods the queue takes, and what they may have.",
        {
            "parent": _field("string", "The queue above this one.") | {"maxLength": 253},
            "namespaces": _list("The namespaces whose pods it takes.", namespace),
            "namespaceSelector": _selector(),
            "weight": _field("number", "Its part of the surplus, 1 by default.")
            | {"minimum": 0, "maximum": _MOST},
            "minRuntimeSeconds": _field("number", "How long its pods run before they may be evicted.")
            | {"minimum": 0, "maximum": _YEAR_SECONDS},
            "maxCardsPerPod": _amount("The most that one pod may take."),
            "cards": _list("Its amounts, by model.", _object("The amounts of one model.", entry))
            | {"maxItems": MAX_ENTRIES},
        },
    )


def _amount(description: str) -> Manifest:
    """Return the schema of a number of cards, written as 32, 4.5 or "4.5".

    It has no type, because Kubernetes' one mixed type refuses 4.5. The API server applies the bounds to a
    number and the pattern to a string, and the webhook denies anything else.
    """
    return {
        "description": f"{description} A number of cards, such as 32 or 4.5.",
        "x-kubernetes-preserve-unknown-fields": True,
        "minimum": 0,
        "maximum": _MOST,
        "maxLength": 32,
        "pattern": r"^([0-9]+\.?[0-9]*|\.[0-9]+)m?$",
    }


def _selector() -> Manifest:
    text = {"type": "string"}
    requirement = {
        "key": _field("string", "The label."),
        "operator": _field("string", "How it is compared.")
        | {"enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
        "values": _list("The values, for In and NotIn.", text),
    }
    return _object(
        "Selects more namespaces by their labels.",
        {
            "matchLabels": _field("object", "Labels that it must have.") | {"additionalProperties": text},
            "matchExpressions": _list(
                "Conditions that must all hold.",
                _object("A condition on one label.", requirement) | {"required": ["key", "operator"]},
            ),
        },
    ) | {"x-kubernetes-map-type": "atomic"}


def _status() -> Manifest:
    standing = {name: _field("string", description) for name, description in _STANDING.items()}
    model = {"model": _field("string", "The model.")} | standing
    condition = {
        "type": _field("string", "Ready."),
        "status": _field("string", "True or False."),
        "reason": _field("string", "The first problem, in one word."),
        "message": _field("string", "Every problem."),
        "lastTransitionTime": _field("string", "When the status last changed.") | {"format": "date-time"},
    }
    past_use = {
        "version": _field("integer", "The version of this record."),
        "cards": _field("number", "The average of what the queue has borrowed."),
        "at": _field("integer", "When that was worked out, in Unix seconds."),
    }
    return _object(
        "How the queue stands, in cards.",
        {
            "observedGeneration": _field("integer", "The generation of the spec that this describes."),
            **standing,
            "models": _list("The same amounts, by model.", _complete("How it stands for one model.", model)),
            "conditions": _list(
                "Ready is true while the queue is as its spec says.",
                _object("A condition.", condition) | {"required": ["type", "status", "reason", "message"]},
            ),
            "pastUse": _complete("Past use, from which a new writer goes on.", past_use),
        },
    )


def _field(type_: str, description: str) -> Manifest:
    return {"type": type_, "description": description}


def _object(description: str, properties: Manifest) -> Manifest:
    return _field("object", description) | {"properties": properties}


def _complete(description: str, properties: Manifest) -> Manifest:
    """Return the schema of an object that must have all its properties."""
    return _object(description, properties) | {"required": list(properties)}


def _list(description: str, item: Manifest) -> Manifest:
    return _field("array", description) | {"items": item}
