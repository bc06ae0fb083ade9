"""The JSON Patch operations with which admission edits a pod."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import to_builtins

from tonnage.model.objects import Container, EnvVar, FieldRef, SchedulingGate, ValueSource

Operation = dict[str, object]

# In `status.reason` between one webhook and the next. The API server stores no status that a client sends.
REVIEWED = "TonnageReviewed"


def mark_reviewed() -> Operation:
    """Return the operation that marks a pod as reviewed, so that the webhook's later attempts skip it."""
    return {"op": "add", "path": "/status", "value": {"reason": REVIEWED}}


def annotate(present: Mapping[str, str], wanted: Mapping[str, str]) -> Iterator[Operation]:
    """Yield the operations that add the `wanted` annotations to a pod that has the `present` ones."""
    if wanted and not present:
        yield {"op": "add", "path": "/metadata/annotations", "value": {}}
    for key, value in wanted.items():
        if present.get(key) != value:
            yield {"op": "add", "path": f"/metadata/annotations/{pointer(key)}", "value": value}


def add_gate(present: Sequence[SchedulingGate], name: str) -> Iterator[Operation]:
    """Yield the operation that gives a pod a scheduling gate, unless it is among the `present` ones."""
    if not present:
        yield {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": name}]}
    elif SchedulingGate(name) not in present:
        yield {"op": "add", "path": "/spec/schedulingGates/-", "value": {"name": name}}


def edit_env(
    container: Container, path: str, wanted: Mapping[str, EnvVar], dropped: tuple[str, ...]
) -> Iterator[Operation]:
    """Yield the operations that set the `wanted` variables, and remove others that start with `dropped`.

    An entry of `env` outranks `envFrom` and the image, so one that is set here is what the container gets.
    """
    entries = {name: _entry(variable) for name, variable in wanted.items()}
    if not container.env:
        if entries:
            yield {"op": "add", "path": f"{path}/env", "value": list(entries.values())}
        return
    # From the end, so that a removal moves no entry that is still to be edited.
    for index, variable in reversed(list(enumerate(container.env))):
        if variable.name in wanted:
            if variable != wanted[variable.name]:
                yield {"op": "replace", "path": f"{path}/env/{index}", "value": entries[variable.name]}
        elif variable.name.startswith(dropped):
            yield {"op": "remove", "path": f"{path}/env/{index}"}
    present = {variable.name for variable in container.env}
    for name, entry in entries.items():
        if name not in present:
            yield {"op": "add", "path": f"{path}/env/-", "value": entry}


def from_annotation(name: str, key: str) -> EnvVar:
    """Return a variable that the kubelet fills from one of the pod's annotations."""
    return EnvVar(name, value_from=ValueSource(FieldRef(f"metadata.annotations['{key}']")))


def _entry(variable: EnvVar) -> object:
    return to_builtins(variable) if variable.value_from else {"name": variable.name, "value": variable.value}


def pointer(key: str) -> str:
    """Return the key escaped as one step of a JSON Pointer."""
    return key.replace("~", "~0").replace("/", "~1")
