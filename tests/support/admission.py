"""Takes a pod through admission, and checks that a second review would change nothing."""

from copy import deepcopy

import msgspec
import pytest

from tests.builders import VENDORS
from tonnage.admission.review import review
from tonnage.model.objects import Pod
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors

HIDING = {(v.spec.container_runtime.variable, v.spec.container_runtime.no_cards[0]) for v in VENDORS}


def patched(document, patch):
    """The three JSON Patch operations that admission uses, as strict about paths as the API server."""
    document = deepcopy(document)
    for operation in deepcopy(patch):
        *parents, last = (p.replace("~1", "/").replace("~0", "~") for p in operation["path"].split("/")[1:])
        target = document
        for step in parents:
            target = target[int(step) if isinstance(target, list) else step]
        match operation["op"], target:
            case "add", list():
                target.insert(len(target) if last == "-" else int(last), operation["value"])
            case "add", dict():
                target[last] = operation["value"]
            case "replace", list():
                target[int(last)] = operation["value"]
            case "remove", list():
                del target[int(last)]
            case "remove", dict():
                del target[last]
            case _:
                pytest.fail(f"unexpected operation {operation}")
    return document


def admit(pod, **sections):
    """Less the variables that hide cards, which test_visibility.py is about."""
    return without_hiding(admit_whole(pod, **sections))


def without_hiding(pod):
    for each in (*pod["spec"]["containers"], *pod["spec"]["initContainers"]):
        kept = [entry for entry in each.pop("env", ()) if (entry["name"], entry.get("value")) not in HIDING]
        each |= {"env": kept} if kept else {}
    return pod


def admit_whole(pod, **sections):
    settings = msgspec.convert(sections, Settings)
    vendors = Vendors(settings)
    first = review(msgspec.convert(pod, Pod), settings, vendors)
    result = patched(pod, first.patch)
    again = review(msgspec.convert(result, Pod), settings, vendors)
    assert (again.patch, again.demand) == ([], first.demand)
    return result


def with_spec(pod, **fields):
    return pod | {"spec": pod["spec"] | fields}


def env(**variables):
    return {"env": [{"name": name, "value": value} for name, value in variables.items()]}
