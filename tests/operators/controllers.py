"""The real controllers, each as a context manager that runs it beside a local stack.

Their CRDs and webhooks come from the Go modules that they are built from. They act as the stack's
administrator, and listen only on loopback.
"""

import base64
import json
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import yaml

from tests.operators.isolation import own_network, with_own_etc
from tonnage_cli.stack.child import READY_SECONDS, Child, Program
from tonnage_cli.stack.ports import LOOPBACK, Ports
from tonnage_cli.stack.programs import GoCommand, find, installed

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"

LWS = GoCommand("lws", "sigs.k8s.io/lws/cmd", "0.10.0")
JOBSET = GoCommand("jobset", "sigs.k8s.io/jobset", "0.12.0")
MPI = GoCommand("mpi-operator", "github.com/kubeflow/mpi-operator/cmd/mpi-operator", "0.8.0")
KUBERAY = GoCommand("kuberay", "github.com/ray-project/kuberay/ray-operator", "1.7.0")
KUEUE = GoCommand("kueue", "sigs.k8s.io/kueue/cmd/kueue", "0.19.2")
SCHEDULER_PLUGINS = "sigs.k8s.io/scheduler-plugins", "0.33.5"  # as KubeRay's go.mod has it

# Volcano's module of API types has no CRD. This one stores whatever the operator writes.
VOLCANO_POD_GROUPS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podgroups.scheduling.volcano.sh"},
    "spec": {
        "group": "scheduling.volcano.sh",
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [
            {
                "name": "v1beta1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@contextmanager
def leader_worker_set(stack):
    config = _source(stack, "sigs.k8s.io/lws", LWS.version) / "config"
    _define(stack, config / "crd/bases")
    settings = {"apiVersion": "config.lws.x-k8s.io/v1alpha1", "kind": "Configuration"}
    with _with_webhooks(stack, LWS, settings, config / "webhook", "vllm-multi-node.yaml"):
        yield


@contextmanager
def jobset(stack):
    config = _source(stack, JOBSET.package, JOBSET.version) / "config/components"
    _define(stack, config / "crd/bases")
    settings = {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "kind": "Configuration"}
    with _with_webhooks(stack, JOBSET, settings, config / "webhook", "pytorch.yaml"):
        yield


@contextmanager
def mpi_operator(stack):
    """Its health check always listens on port 8080 of every address, so it gets a network of its own."""
    source = _source(stack, "github.com/kubeflow/mpi-operator", MPI.version)
    _define(stack, source / "manifests/base/kubeflow.org_mpijobs.yaml")
    _define(stack, _written(stack, "volcano-crd", VOLCANO_POD_GROUPS))
    server = yaml.safe_load(stack.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    flags = ["--gang-scheduling=volcano", "--lock-namespace=kube-system", "--kube-api-qps=100"]
    with (
        own_network(urlsplit(server).port, stack.state / "mpi.sock") as prefix,
        _running(stack, MPI, flags, prefix),
    ):
        yield


@contextmanager
def kuberay(stack):
    """Its webhooks are off by default. It calls pods only for RayJobs and RayServices."""
    _define(stack, _source(stack, KUBERAY.package, KUBERAY.version) / "config/crd/bases")
    _define(stack, _source(stack, *SCHEDULER_PLUGINS) / "config/crd/bases/scheduling.x-k8s.io_podgroups.yaml")
    flags = [
        "--batch-scheduler=scheduler-plugins",
        "--enable-leader-election=false",
        "--metrics-addr=0",
        "--health-probe-bind-address=0",
    ]
    with _running(stack, KUBERAY, flags):
        yield


@contextmanager
def kueue(stack):
    """It insists on a certificate under /etc, even with its metrics off, so it gets an /etc of its own."""
    config = _source(stack, "sigs.k8s.io/kueue", KUEUE.version) / "config/components"
    _define(stack, config / "crd/bases")
    etc = stack.state / "kueue-etc"
    (certificates := etc / "kueue/metrics/certs").mkdir(parents=True, exist_ok=True)
    for file in (stack.cert_file, stack.key_file):
        (certificates / file.name).write_bytes(file.read_bytes())
    settings = yaml.safe_load((EXAMPLES / "kueue-config.yaml").read_text())
    settings["featureGates"] = {"VisibilityOnDemand": False}  # one more listener
    with _with_webhooks(stack, KUEUE, settings, config / "webhook", "kueue-queues.yaml", with_own_etc(etc)):
        yield


def kubectl_command(stack):
    return [stack.bin / "kubectl", "--kubeconfig", stack.kubeconfig, "--cache-dir", stack.state / "kubectl"]


def _kubectl(stack, *words, check=True):
    done = subprocess.run([*kubectl_command(stack), *words], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


def _until_it_succeeds(stack, *words, beside=None):
    """Repeats a kubectl command, unless the child `beside` has exited."""
    deadline = time.monotonic() + READY_SECONDS
    while (attempt := _kubectl(stack, *words, check=False)).returncode:
        assert beside is None or beside.ready()
        assert time.monotonic() < deadline, attempt.stderr
        time.sleep(0.2)


def _source(stack, module, version):
    command = [find("go"), "mod", "download", "-json", f"{module}@v{version}"]
    answer = json.loads(subprocess.run(command, cwd=stack.state, stdout=subprocess.PIPE).stdout)
    assert "Error" not in answer, answer["Error"]
    return Path(answer["Dir"])


def _written(stack, name, content):
    (file := stack.state / f"{name}.json").write_text(json.dumps(content))
    return file


def _define(stack, crds):
    names = _kubectl(stack, "apply", "--server-side", "--validate=false", "-o=name", "-f", crds).stdout
    # Even `wait` fails on a CRD that has no conditions yet.
    _until_it_succeeds(stack, "wait", "--for=condition=Established", *names.split())


@contextmanager
def _running(stack, source, flags, prefix=()):
    (binary,) = (installed(source) / "bin").iterdir()
    environ = {"KUBECONFIG": str(stack.kubeconfig)}
    child = Child(stack, Program(source.name, [*prefix, binary, *flags], environ, grace_seconds=0))
    try:
        yield child
        assert child.ready()
        sockets = psutil.Process(child.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets} <= {LOOPBACK}
    finally:
        child.stop()


@contextmanager
def _with_webhooks(stack, source, settings, webhooks, example, prefix=()):
    """Runs a controller that takes a Configuration, and yields once its webhooks admit the example."""
    with closing(Ports()) as ports:
        settings = settings | {
            "webhook": {"host": LOOPBACK, "port": ports["webhook"], "certDir": str(stack.cert_file.parent)},
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": "0"},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
        }
        flags = ["--config", _written(stack, f"{source.name}-settings", settings)]
        configurations = _pointed_at(stack, source.name, webhooks, ports.url("webhook", "https"))
        registration = _written(stack, f"{source.name}-webhooks", configurations)
        with _running(stack, source, flags, prefix) as child:
            _kubectl(stack, "create", "-f", registration)
            try:
                _until_it_succeeds(
                    stack, "create", "--dry-run=server", "-f", EXAMPLES / example, beside=child
                )
                yield
            finally:
                _kubectl(stack, "delete", "-f", registration)


def _pointed_at(stack, name, webhooks, url):
    """The project's webhook configurations, with a URL in place of each Service."""
    authority = base64.b64encode(stack.ca_file.read_bytes()).decode()
    configurations = list(yaml.safe_load_all((webhooks / "manifests.yaml").read_text()))
    for configuration in configurations:
        configuration["metadata"] = {"name": name}
        for entry in configuration["webhooks"]:
            path = entry["clientConfig"]["service"]["path"]
            entry["clientConfig"] = {"url": url + path, "caBundle": authority}
    return {"apiVersion": "v1", "kind": "List", "items": configurations}
