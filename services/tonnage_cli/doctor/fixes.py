"""The commands that findings propose. Names from the cluster are quoted, so each can be pasted in a shell."""

import shlex
from collections.abc import Sequence

from tonnage_cli.doctor.facts import Facts


def kubectl(*arguments: str) -> str:
    """Return a kubectl command line with these arguments, quoted for a shell."""
    return shlex.join(["kubectl", *arguments])


def helm(facts: Facts, *values: str, file: str = "") -> str:
    """Return the Helm command that applies these `name=value` pairs.

    Before the install, return the options to add to the install command.
    """
    options = [
        *(["-f", file] if file else []),
        *(argument for value in values for argument in ("--set", value)),
    ]
    if (installation := facts.installation.get()) is None:
        return f"install with {shlex.join(options)}"
    release = installation.release or "tonnage"
    # Unlike --reuse-values, this also takes the defaults of values that a newer chart has added.
    command = [
        "helm",
        "upgrade",
        release,
        "charts/tonnage",
        "-n",
        facts.namespace,
        "--reset-then-reuse-values",
    ]
    return shlex.join([*command, *options])


def label_nodes(names: Sequence[str], labels: Sequence[str]) -> str:
    """Return the command that labels these nodes.

    Past five nodes it has a placeholder, since the finding's JSON lists them all.
    """
    targets = sorted(names) if len(names) <= 5 else ["NODE..."]
    return kubectl("label", "--overwrite", "node", *targets, *labels)


def pod_logs(facts: Facts, component: str) -> str:
    """Return the command that prints the logs of one of Tonnage's components."""
    selector = f"app.kubernetes.io/name=tonnage,app.kubernetes.io/component={component}"
    return kubectl("-n", facts.namespace, "logs", "-l", selector, "--all-containers")
