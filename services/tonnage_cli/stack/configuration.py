"""The flags, environment and configuration of each of the stack's programs.

The same configuration serves processes on loopback and the containers of docker-compose.yml.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import Manifest, kube_scheduler, rbac
from tonnage_cli.services import SERVICES, Service
from tonnage_cli.simulation.plugin import PluginSpec
from tonnage_cli.stack import credentials
from tonnage_cli.stack.layout import Stack

Flags = dict[str, object]

# Client-side limits high enough that a burst of pods measures Tonnage, not Kubernetes' defaults.
_QPS = 1000


class Network(Protocol):
    """Where the stack's programs listen, and how they reach each other."""

    @property
    def bind_address(self) -> str:
        """The address on which every program listens."""

    def __getitem__(self, name: str) -> int:
        """Return the port of the listener with that name."""

    def url(self, name: str, scheme: str = "http") -> str:
        """Return the URL at which other programs reach the listener with that name."""


class StackConfiguration:
    """Builds each program's flags, environment and configuration. It reads and writes no file."""

    def __init__(self, stack: Stack, network: Network, settings: Settings) -> None:
        self._stack = stack
        self._network = network
        self._settings = settings

    @property
    def api_url(self) -> str:
        """The URL of the Kubernetes API server."""
        return self._network.url("kube-apiserver", "https")

    @property
    def nats_url(self) -> str:
        """The URL of NATS without credentials, which `credentials.with_nats_login` adds."""
        return self._network.url("nats", "nats")

    def service_url(self, service: Service, name: str | None = None) -> str:
        """Return the URL of a Tonnage service, or of its extra replica called `name`."""
        return self._network.url(name or service.name, "https" if service.https else "http")

    def config_file(self, name: str) -> Path:
        """Return the path of the generated configuration file with that name."""
        return self._stack.state / f"{name}.yaml"

    def etcd_flags(self) -> Flags:
        """Return etcd's flags, which demand a client certificate on both of its ports."""
        peer, files = self._network.url("etcd-peer", "https"), credentials.etcd_files(self._stack)
        tls: Flags = {
            "cert-file": files.certificate,
            "key-file": files.key,
            "trusted-ca-file": files.ca,
            "client-cert-auth": "true",
        }
        return {
            "data-dir": self._stack.state / "etcd",
            "listen-client-urls": f"https://{self._listen('etcd')}",
            "advertise-client-urls": self._network.url("etcd", "https"),
            "listen-peer-urls": f"https://{self._listen('etcd-peer')}",
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }

    def nats_flags(self) -> Flags:
        """Return nats-server's flags.

        They open no monitoring port, since NATS cannot ask for credentials there.
        """
        return {
            "config": credentials.nats_config_file(self._stack),
            "addr": self._network.bind_address,
            "port": self._network["nats"],
            "jetstream": "true",
            "store_dir": self._stack.nats_storage,
        }

    def kube_apiserver_flags(self) -> Flags:
        """Return the flags of an API server with RBAC, fixed tokens, an audit log and aggregation."""
        proxy = credentials.front_proxy_files(self._stack)
        signing_key, etcd = credentials.signing_key_file(self._stack), credentials.etcd_files(self._stack)
        return self._serving("kube-apiserver") | {
            "etcd-servers": self._network.url("etcd", "https"),
            "etcd-cafile": etcd.ca,
            "etcd-certfile": etcd.certificate,
            "etcd-keyfile": etcd.key,
            # The server will not advertise loopback. Nothing dials this address, which is for examples.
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
            "audit-policy-file": self.config_file("audit-policy"),
            "audit-log-path": self._stack.audit_log,
            "proxy-client-cert-file": proxy.certificate,
            "proxy-client-key-file": proxy.key,
            "requestheader-client-ca-file": proxy.ca,
            "requestheader-allowed-names": credentials.FRONT_PROXY_NAME,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        }

    def kube_controller_manager_flags(self) -> Flags:
        """Return kube-controller-manager's flags.

        The node lifecycle controller is off, because simulated nodes send no heartbeats.
        """
        return {
            "kubeconfig": self._stack.kubeconfig_of("kube-controller-manager"),
            "leader-elect": "false",
            "secure-port": 0,
            "controllers": "*,-node-lifecycle-controller",
            "root-ca-file": self._stack.ca_file,
            "service-account-private-key-file": credentials.signing_key_file(self._stack),
            "flex-volume-plugin-dir": self._stack.state / "flex-volumes",
            "kube-api-qps": _QPS,
            "kube-api-burst": _QPS,
        }

    def kube_scheduler_flags(self, name: str) -> Flags:
        """Return the flags of the kube-scheduler with that name."""
        return self._serving(name) | {"config": self.config_file(name)}

    def default_kube_scheduler_config(self) -> Manifest:
        """Return the configuration of the stock kube-scheduler, which knows nothing of Tonnage."""
        return self._connected(kube_scheduler.stock_configuration())

    def extended_kube_scheduler_config(self, profiles: Sequence[str], extender_url: str) -> Manifest:
        """Return the configuration of a kube-scheduler that takes those profiles' pods to the extender."""
        resource_names = Vendors(self._settings).resource_names
        timeout = self._settings.scheduler.bind_timeout_seconds
        preempts = self._settings.evicts
        return self._connected(
            kube_scheduler.configuration(
                profiles, extender_url, resource_names, timeout, tonnage_preempts=preempts
            )
        )

    def kubelet_arguments(self) -> list[str]:
        """Return the arguments with which Python runs the simulated kubelet."""
        plugins = [
            PluginSpec(spec.count_resource, spec.name, spec.to_allocate_key, spec.lock, spec.allocated_key)
            for spec in (vendor.spec for vendor in Vendors(self._settings))
            if spec.lock
        ]
        kubeconfig = str(self._stack.kubeconfig_of("kubelet"))
        arguments = kubeconfig, msgspec.json.encode(plugins).decode(), str(self._settings.agent.idle_seconds)
        return ["-m", "tonnage_cli.simulation.kubelet", *arguments]

    def service_environ(self, service: Service, nats_url: str, name: str | None = None) -> dict[str, str]:
        """Return the environment variables of a Tonnage service, or of its extra replica called `name`."""
        section = f"TONNAGE_{service.name.upper()}"
        environ = {
            "TONNAGE_CONFIG": str(self._stack.settings_file),
            "TONNAGE_NATS__URL": nats_url,
            "TONNAGE_NATS__USER": credentials.NATS_USER,
            "TONNAGE_NATS__PASSWORD_FILE": str(credentials.nats_password_file(self._stack)),
            "TONNAGE_KUBE_CLIENT__KUBECONFIG": str(self._stack.kubeconfig_of(service.name)),
            f"{section}__LISTEN": self._listen(name or service.name),
        }
        if not self._settings.topology.models_dir:
            environ["TONNAGE_TOPOLOGY__MODELS_DIR"] = str(self._stack.models)
        if service.name == "view":
            _, certificate, key = credentials.view_files(self._stack)
            environ[f"{section}__CERT_FILE"], environ[f"{section}__KEY_FILE"] = str(certificate), str(key)
            # The agent's kubeconfig has a fixed token, which names no node.
            reporters = *credentials.STAND_IN_USERS, rbac.user_name("agent")
            environ[f"{section}__ANY_NODE_REPORTERS"] = ",".join(reporters)
        elif service.https:
            environ[f"{section}__CERT_FILE"] = str(self._stack.cert_file)
            environ[f"{section}__KEY_FILE"] = str(self._stack.key_file)
        if service.name == "admission":
            environ[f"{section}__TOKEN_FILE"] = str(credentials.admission_token_file(self._stack))
        return environ

    def _listen(self, name: str) -> str:
        return f"{self._network.bind_address}:{self._network[name]}"

    def _serving(self, name: str) -> Flags:
        return {
            "bind-address": self._network.bind_address,
            "secure-port": self._network[name],
            "tls-cert-file": self._stack.cert_file,
            "tls-private-key-file": self._stack.key_file,
        }

    def _connected(self, configuration: Manifest) -> Manifest:
        kubeconfig = str(self._stack.kubeconfig_of("kube-scheduler"))
        return configuration | {
            "clientConnection": {"kubeconfig": kubeconfig, "qps": _QPS, "burst": _QPS},
            "leaderElection": {"leaderElect": False},
        }


def arguments(flags: Flags) -> list[str]:
    """Return the flags as command-line arguments."""
    return [f"--{flag}={value}" for flag, value in flags.items()]


def audit_policy() -> Manifest:
    """Return an audit policy that logs the requests of Tonnage's services and no others."""
    return {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "users": [rbac.user_name(name) for name in SERVICES]},
            {"level": "None"},
        ],
    }
