"""A workload of the sample, and the Job or Deployment that stands for it."""

from dataclasses import dataclass
from typing import Literal

from tonnage.model import keys
from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.fleet_file import MODELS

_HOUR = 3600


@dataclass(frozen=True)
class Use:
    """What a pod uses of each of its cards, in MiB and percent."""

    memory: int
    cores: int = 0
    idle_hours: int = 0

    def annotation(self) -> str:
        """Return the value of `tonnage.io/simulated-use`, with peaks that are a little higher."""
        now = f"idle={self.idle_hours * _HOUR}" if self.idle_hours else f"cores={self.cores}"
        peaks = f"peak-memory={self.memory * 21 // 20},peak-cores={min(self.cores + 12, 100)}"
        return f"memory={self.memory},{now},{peaks},observed={30 * _HOUR}"


@dataclass(frozen=True)
class Work:
    """Equal pods of one team. Each asks for `cards` whole cards or, with `memory`, that many slices."""

    team: str
    name: str
    kind: Literal["job", "gang", "deployment"]
    pods: int
    model: str  # a key of `MODELS`
    cards: int = 1
    memory: int = 0
    cores: int = 0
    use: Use = Use(20_000, 70)

    def manifest(self, settings: Settings) -> Manifest:
        """Return the controller that makes the pods."""
        metadata: Manifest = {"name": self.name, "namespace": self.team}
        template = self._template(settings)
        if self.kind == "deployment":
            spec = {
                "replicas": self.pods,
                "selector": {"matchLabels": {"app": self.name}},
                "template": template,
            }
            return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        if self.kind == "gang":
            metadata["annotations"] = {keys.GANG: "true", keys.REQUIRED_TOPOLOGY: keys.LEAF_SWITCH}
        template["spec"]["restartPolicy"] = "Never"
        evictions_are_no_failures = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        spec = {
            "completions": self.pods,
            "parallelism": self.pods,
            "completionMode": "Indexed",
            "podFailurePolicy": {"rules": [evictions_are_no_failures]},
            "template": template,
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _template(self, settings: Settings) -> Manifest:
        names = settings.nvidia
        limits = {names.resource_count_name: self.cards}
        if self.memory:
            limits |= {names.resource_memory_name: self.memory, names.resource_core_name: self.cores}
        cpus = 2 if self.memory else 12 * self.cards
        resources = {"requests": {"cpu": cpus, "memory": f"{8 * cpus}Gi"}, "limits": limits}
        annotations = {
            "nvidia.com/use-gputype": MODELS[self.model][0],
            "tonnage.io/simulated-use": self.use.annotation(),
        }
        return {
            "metadata": {"labels": {"app": self.name}, "annotations": annotations},
            "spec": {"containers": [{"name": "main", "image": self.name, "resources": resources}]},
        }
