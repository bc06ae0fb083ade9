"""How long to wait before a pod is activated again. Single pods and members of gangs share this rule."""

from dataclasses import dataclass

# A pod that never comes back to filter is being held up by something other than Tonnage.
MAX_ACTIVATIONS = 6
_MAX_DELAY_SECONDS = 64


@dataclass(slots=True)
class ActivationBackoff:
    """Counts a pod's activations since it last came to filter, and doubles the delay after each."""

    first_delay: int
    activations: int = 0
    not_before: float = 0

    @property
    def exhausted(self) -> bool:
        """Whether the pod has ignored so many activations that it is left to kube-scheduler's own retry."""
        return self.activations >= MAX_ACTIVATIONS

    def is_due(self, now: float) -> bool:
        """Return whether the delay after the last activation has passed."""
        return now >= self.not_before

    def record(self, now: float) -> None:
        """Count one activation, and start the delay that follows it."""
        self.not_before = now + min(self.first_delay << self.activations, _MAX_DELAY_SECONDS)
        self.activations += 1

    def refund(self) -> None:
        """Stop counting an activation that did not reach the pod. The delay stays."""
        self.activations = max(self.activations - 1, 0)

    def reset(self, not_before: float = 0) -> None:
        """Start counting from zero again."""
        self.activations, self.not_before = 0, not_before
