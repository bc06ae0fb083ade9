"""The command line of each program in the stack."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml

from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import Manifest, kube_scheduler, rbac
from tonnage_cli.services import SERVICES, Service
from tonnage_cli.simulation.plugin import Kind
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Program
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK, Ports
from tonnage_cli.stack.programs import find

# Keeps a folder in the working directory, such as DIR/nats, from shadowing a package.
PYTHON_ENVIRON = {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}

# Client-side limits high enough that a burst of pods measures Tonnage, not Kubernetes' defaults.
_QPS = 1000


class Commands:
    """Describes programs, and writes the configuration files that they need."""

    def __init__(self, stack: Stack, ports: Ports, settings: Settings) -> None:
        self._stack = stack
        self._ports = ports
        self._settings = settings

    @property
    def api_url(self) -> str:
        return self._ports.url("kube-apiserver", "https")

    @property
    def nats_url(self) -> str:
        return self._ports.url("nats", "nats")

    def service_url(self, service: Service, name: str | None = None) -> str:
        return self._ports.url(name or service.name, "https" if service.https else "http")

    def etcd(self) -> Program:
        client, peer = self._ports.url("etcd"), self._ports.url("etcd-peer")
        flags = {
            "data-dir": self._stack.state / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        # The next `up` discards its data, so an orderly exit would be a wait for nothing.
        return Program("etcd", _command("etcd", flags), ready_url=f"{client}/health", grace_seconds=0)

    def nats(self) -> Program:
        flags = {
            "addr": LOOPBACK,
            "port": self._ports["nats"],
            "http_port": self._ports["nats-monitor"],
            "jetstream": "true",
            "store_dir": self._stack.nats_storage,
        }
        ready_url = f"{self._ports.url('nats-monitor')}/healthz"
        return Program("nats", _command("nats-server", flags), ready_url=ready_url)

    def kube_apiserver(self) -> Program:
        signing_key = credentials.signing_key_file(self._stack)
        flags = self._serving("kube-apiserver") | {
            "etcd-servers": self._ports.url("etcd"),
            # It refuses to advertise loopback. Nothing dials this address, which is reserved for examples.
            "advertise-address": "192.0.2.1",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "token-auth-file": credentials.tokens_file(self._stack),
            "authorization-mode": "Node,RBAC",
            "allow-privileged": "true",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": signing_key,
            "service-account-signing-key-file": signing_key,
            # Streaming lists need progress reports that etcd 3.4.16 cannot give.
            "feature-gates": "WatchList=false",
            # Nodes send no heartbeats, so nothing would lift the not-ready taint.
            "disable-admission-plugins": "TaintNodesByCondition",
            "audit-policy-file": self._write("audit-policy", _audit_policy()),
            "audit-log-path": self._stack.audit_log,
        }
        command = _command("kube-apiserver", flags)
        # It would wait a minute for open watches to end.
        return Program("kube-apiserver", command, ready_url=f"{self.api_url}/readyz", grace_seconds=0)

    def kube_controller_manager(self) -> Program:
        name = "kube-controller-manager"
        flags = {
            "kubeconfig": self._stack.kubeconfig_of(name),
            "leader-elect": "false",
            "secure-port": 0,
            "controllers": "*,-node-lifecycle-controller",
            "root-ca-file": self._stack.ca_file,
            "service-account-private-key-file": credentials.signing_key_file(self._stack),
            "flex-volume-plugin-dir": self._stack.state / "flex-volumes",
            "kube-api-qps": _QPS,
            "kube-api-burst": _QPS,
        }
        return Program(name, _command(name, flags), grace_seconds=0)

    def default_kube_scheduler(self) -> Program:
        return self._kube_scheduler("kube-scheduler", kube_scheduler.stock_configuration())

    def extended_kube_scheduler(self, name: str, profiles: Sequence[str], extender_url: str) -> Program:
        resource_names = Vendors(self._settings).resource_names
        bind_timeout = self._settings.scheduler.bind_timeout_seconds
        configuration = kube_scheduler.configuration(profiles, extender_url, resource_names, bind_timeout)
        return self._kube_scheduler(name, configuration)

    def kubelet(self) -> Program:
        plugins = [
            Kind(spec.count_resource, spec.word, spec.to_allocate_key, spec.lock)
            for spec in (vendor.spec for vendor in Vendors(self._settings))
            if spec.lock
        ]
        arguments = [str(self._stack.kubeconfig_of("kubelet")), msgspec.json.encode(plugins).decode()]
        command = [sys.executable, "-m", "tonnage_cli.simulation.kubelet", *arguments]
        return Program("kubelet", command, PYTHON_ENVIRON)

    def service(self, service: Service, nats_url: str, name: str | None = None) -> Program:
        """`name` tells one more replica's port and log from the first's."""
        name = name or service.name
        section = f"TONNAGE_{service.name.upper()}"
        environ = PYTHON_ENVIRON | {
            "TONNAGE_CONFIG": str(self._stack.settings_file),
            "TONNAGE_NATS__URL": nats_url,
            "TONNAGE_KUBE_CLIENT__KUBECONFIG": str(self._stack.kubeconfig_of(service.name)),
            f"{section}__LISTEN": f"{LOOPBACK}:{self._ports[name]}",
        }
        if not self._settings.topology.models_dir:
            environ["TONNAGE_TOPOLOGY__MODELS_DIR"] = str(self._stack.models)
        if service.https:
            environ[f"{section}__CERT_FILE"] = str(self._stack.cert_file)
            environ[f"{section}__KEY_FILE"] = str(self._stack.key_file)
        command = [sys.executable, "-m", "tonnage_cli", "run", service.name]
        return Program(name, command, environ, f"{self.service_url(service, name)}/readyz")

    def _kube_scheduler(self, name: str, configuration: Manifest) -> Program:
        kubeconfig = str(self._stack.kubeconfig_of("kube-scheduler"))
        local = {
            "clientConnection": {"kubeconfig": kubeconfig, "qps": _QPS, "burst": _QPS},
            "leaderElection": {"leaderElect": False},
        }
        flags = self._serving(name) | {"config": self._write(name, configuration | local)}
        ready_url = f"{self._ports.url(name, 'https')}/readyz"
        return Program(name, _command("kube-scheduler", flags), ready_url=ready_url, grace_seconds=0)

    def _serving(self, name: str) -> dict[str, object]:
        return {
            "bind-address": LOOPBACK,
            "secure-port": self._ports[name],
            "tls-cert-file": self._stack.cert_file,
            "tls-private-key-file": self._stack.key_file,
        }

    def _write(self, name: str, manifest: Manifest) -> Path:
        path = self._stack.state / f"{name}.yaml"
        path.write_text(yaml.safe_dump(manifest))
        return path


def _command(program: str, flags: dict[str, object]) -> list[str]:
    return [str(find(program)), *(f"--{flag}={value}" for flag, value in flags.items())]


def _audit_policy() -> Manifest:
    return {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "users": [rbac.user_name(name) for name in SERVICES]},
            {"level": "None"},
        ],
    }
