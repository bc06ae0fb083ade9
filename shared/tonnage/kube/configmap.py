"""Reads and writes single keys of a ConfigMap."""

from collections.abc import Mapping

from msgspec import Raw, Struct

from tonnage.kube.client import Absent, Kube, segment


class _Data(Struct):
    data: dict[str, str] = {}


class ConfigMap:
    """One ConfigMap, of which only the keys that a write names are ever changed."""

    def __init__(self, kube: Kube, namespace: str, name: str) -> None:
        self._kube = kube
        self._name = name
        self._collection = f"/api/v1/namespaces/{segment(namespace)}/configmaps"
        self._path = f"{self._collection}/{segment(name)}"

    async def read(self) -> dict[str, str]:
        """Return the ConfigMap's data, which is empty if the ConfigMap does not exist."""
        try:
            return (await self._kube.get(self._path, _Data)).data
        except Absent:
            return {}

    async def write(
        self, data: Mapping[str, str], annotations: Mapping[str, str | None] | None = None
    ) -> None:
        """Set these keys and annotations, creating the ConfigMap if need be. None removes an annotation."""
        annotations = annotations or {}
        try:
            await self._kube.patch(self._path, {"metadata": {"annotations": annotations}, "data": data}, Raw)
        except Absent:
            kept = {key: value for key, value in annotations.items() if value is not None}
            body = {"metadata": {"name": self._name, "annotations": kept}, "data": data}
            await self._kube.post(self._collection, body, Raw)
