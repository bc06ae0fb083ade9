"""Reads and writes the node annotations that hold the records of pods which were deleted by force."""

from collections.abc import Mapping

import msgspec

from tonnage.model import keys
from tonnage.model.deleted_pod import DeletedPod


def annotation_key(uid: str) -> str:
    """Return the key of the node annotation that holds the record of the pod with this UID."""
    return keys.DELETED_POD_PREFIX + uid


def write_deleted_pod(record: DeletedPod) -> str:
    """Return a record as the value of its annotation."""
    return msgspec.json.encode(record).decode()


def read_deleted_pods(annotations: Mapping[str, str]) -> dict[str, DeletedPod | None]:
    """Return a node's records by pod UID, with None for a record that is malformed."""
    return {
        key.removeprefix(keys.DELETED_POD_PREFIX): _read(text)
        for key, text in annotations.items()
        if key.startswith(keys.DELETED_POD_PREFIX)
    }


def _read(text: str) -> DeletedPod | None:
    try:
        record = msgspec.json.decode(text, type=DeletedPod)
    except (ValueError, RecursionError):
        return None
    return record if record.is_plausible else None
