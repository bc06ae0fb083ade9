"""A workload of the sample, and the Job or Deployment that stands for it."""

from dataclasses import dataclass
from typing import Literal

from tonnage.model import keys
from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import Manifest


@dataclass(frozen=True)
class Work:
    """Equal pods of one team. Each asks for `cards` whole cards or, with `memory`, that many slices."""

    team: str
    name: str
    kind: Literal["job", "gang", "deployment"]
    pods: int
    model: str
    cards: int = 1
    memory: int = 0
    cores: int = 0
    use: str = ""  # the value of `tonnage.io/simulated-use`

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
        annotations = {"nvidia.com/use-gputype": self.model}
        if self.use:
            annotations["tonnage.io/simulated-use"] = self.use
        return {
            "metadata": {"labels": {"app": self.name}, "annotations": annotations},
            "spec": {"containers": [{"name": "main", "image": self.name, "resources": resources}]},
        }
