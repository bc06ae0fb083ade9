"""The report that a node's agent writes on its Node, for `tonnage doctor` to read."""

from typing import Literal

import msgspec

from tonnage.model.errors import Invalid

KEY = "tonnage.io/agent-report"
VERSION = 1

# A node label. The agent sets it where its own pod must run under the RuntimeClass that the value names.
RUNTIME_CLASS_LABEL = "tonnage.io/agent-runtime-class"
# The RuntimeClass that the GPU Operator creates.
OPERATOR_RUNTIME_CLASS = "nvidia"

DeviceListStrategy = Literal["envvar", "cdi", "volume-mounts"]


class AgentReport(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """How an agent gives cards to containers on its node, and what keeps it from doing so.

    A later version may add fields. A version that changes the meaning of a field must raise `VERSION`.
    """

    version: int = VERSION
    # How the container runtime is told a container's cards.
    device_list: DeviceListStrategy
    # Whether containers are also given the cards' device nodes.
    device_specs: bool = False
    # `off` means that the settings ask for no enforcement.
    hami_core: Literal["installed", "missing", "off"]
    # The RuntimeClass of the agent's pod. Empty for the node's default runtime.
    runtime_class: str = ""
    # True if that runtime gave the agent, unprivileged, the cards that NVIDIA_VISIBLE_DEVICES names, as it
    # would for any pod that admission does not review. None if the agent cannot tell.
    variable_picks_cards: bool | None = None
    # Why the node offers no card, and what to do about it. Empty if it offers one.
    problem: str = ""


class _Versioned(msgspec.Struct):
    version: int


def write_report(report: AgentReport) -> str:
    """Return the report as the value of the annotation `KEY`."""
    return msgspec.json.encode(report).decode()


def read_report(text: str) -> AgentReport:
    """Parse the value of the annotation `KEY`.

    Raises `Invalid` if the text is malformed, or of a version that this program does not know.
    """
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise Invalid(f"{KEY} has version {version}, and this program reads version {VERSION}")
        return msgspec.json.decode(text, type=AgentReport)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"{KEY} is malformed: {error}") from error
