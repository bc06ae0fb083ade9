"""etcd, the API server, every controller and the stock scheduler, with Kubernetes' default timings.

They run on a machine that is not a node, as a cloud provider's do, so the tests can lose any node.
"""

import secrets
import subprocess
from base64 import b64encode
from contextlib import ExitStack, contextmanager

import trustme
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.cluster.harness.programs import pinned
from tests.cluster.harness.waiting import wait_until
from tonnage_cli.stack.configuration import arguments

_ETCD = "http://127.0.0.1:2379"
_FRONT_PROXY = "front-proxy-client"


class ControlPlane:
    def __init__(self, folder, network):
        self._folder, self._network = folder, network
        self._tokens = {}
        # The API server makes this file: its certificate, and the CA that signed it.
        self._certificate = folder / "apiserver.crt"
        self._signing_key = folder / "service-accounts.key"
        self.kubeconfig = folder / "admin.kubeconfig"

    def write_kubeconfig(self, path, user):
        cluster = {"server": self._network.api_url}
        cluster["certificate-authority-data"] = b64encode(self._certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))

    @contextmanager
    def running(self, node_names, logs):
        self._folder.mkdir()
        self._write_credentials(node_names)
        with ExitStack() as stack:

            def start(name, flags):
                log = stack.enter_context((logs / f"{name}.log").open("w"))
                process = subprocess.Popen([pinned(name), *arguments(flags)], stdout=log, stderr=log)
                stack.enter_context(process)
                stack.callback(process.kill)

            start("etcd", self._etcd_flags())
            start("kube-apiserver", self._api_server_flags())
            # The key is written after the certificate.
            wait_until("the API server's certificate", self._certificate.with_suffix(".key").exists)
            self.write_kubeconfig(self.kubeconfig, "admin")
            wait_until("the API server", self._ready)
            start("kube-controller-manager", self._controller_flags())
            start("kube-scheduler", self._client_flags())
            yield self

    def _ready(self):
        command = [pinned("kubectl"), f"--kubeconfig={self.kubeconfig}", "get", "--raw=/readyz"]
        return subprocess.run(command, capture_output=True, timeout=60).returncode == 0

    def _write_credentials(self, node_names):
        groups = {"admin": "system:masters", "system:kube-proxy": "system:authenticated"}
        groups |= {f"system:node:{name}": "system:nodes" for name in node_names}
        self._tokens = {user: secrets.token_hex(24) for user in groups}
        lines = [f"{self._tokens[user]},{user},{user},{group}\n" for user, group in groups.items()]
        (self._folder / "tokens.csv").write_text("".join(lines))
        proxy_ca = trustme.CA()
        proxy_ca.cert_pem.write_to_path(self._folder / "front-proxy-ca.crt")
        proxy = proxy_ca.issue_cert(_FRONT_PROXY, common_name=_FRONT_PROXY)
        proxy.private_key_and_cert_chain_pem.write_to_path(self._folder / "front-proxy.pem")
        self._signing_key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )

    def _etcd_flags(self):
        return {
            "data-dir": self._folder / "etcd",
            "listen-client-urls": _ETCD,
            "advertise-client-urls": _ETCD,
            "listen-peer-urls": "http://127.0.0.1:2380",
        }

    def _api_server_flags(self):
        return {
            "etcd-servers": _ETCD,
            "cert-dir": self._folder,
            "bind-address": self._network.machine(0),
            "advertise-address": self._network.machine(0),
            "service-cluster-ip-range": self._network.services,
            "token-auth-file": self._folder / "tokens.csv",
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "allow-privileged": "true",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "kubelet-preferred-address-types": "InternalIP",
            # This machine has no kube-proxy, so a webhook is dialled at one of its Service's endpoints.
            "enable-aggregator-routing": "true",
            # The aggregation layer, as kubeadm sets it up.
            "proxy-client-cert-file": self._folder / "front-proxy.pem",
            "proxy-client-key-file": self._folder / "front-proxy.pem",
            "requestheader-client-ca-file": self._folder / "front-proxy-ca.crt",
            "requestheader-allowed-names": _FRONT_PROXY,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            # Streaming lists need progress reports that etcd 3.4.16 cannot give.
            "feature-gates": "WatchList=false",
        }

    def _client_flags(self):
        return {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0}

    def _controller_flags(self):
        return self._client_flags() | {
            "root-ca-file": self._certificate,
            "service-account-private-key-file": self._signing_key,
            "use-service-account-credentials": "true",
            "flex-volume-plugin-dir": self._folder / "flex-volumes",
        }
