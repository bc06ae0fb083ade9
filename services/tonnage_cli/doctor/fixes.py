"""The commands that findings propose. Names from the cluster are quoted, so each can be pasted in a shell."""

import shlex
from collections.abc import Sequence

from tonnage_cli.doctor.facts import Facts


def kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def helm(facts: Facts, *values: str, file: str = "") -> str:
    """The command that applies these `name=value` pairs, or before the install, the options to add to it."""
    options = [*(["-f", file] if file else []), *(word for value in values for word in ("--set", value))]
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
    """Past five nodes it has a placeholder, since the finding's JSON lists them all."""
    targets = sorted(names) if len(names) <= 5 else ["NODE..."]
    return kubectl("label", "--overwrite", "node", *targets, *labels)


def pod_logs(facts: Facts, component: str) -> str:
    selector = f"app.kubernetes.io/name=tonnage,app.kubernetes.io/component={component}"
    return kubectl("-n", facts.namespace, "logs", "-l", selector, "--all-containers")
