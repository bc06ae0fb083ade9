"""A blocking client of the API server, for fixtures that outlive a test's event loop."""

import http.client
import json
import ssl
import time
from base64 import b64decode
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from tests.chart.helm import NAMESPACE

HOME = f"/api/v1/namespaces/{NAMESPACE}"


class Denied(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def wait(check, seconds=120):
    """The first true answer from `check`."""
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline, f"{check.__qualname__} is still {answer!r} after {seconds} s"
        time.sleep(0.1)
    return answer


@dataclass(frozen=True)
class Api:
    url: str
    ca_file: Path
    token: str

    def __call__(self, method, path, body=None):
        return json.loads(self._send(method, path, body))

    def changes(self, collection, since):
        """Each version that the collection's objects have had since that resource version."""
        text = self._send("GET", f"{collection}?watch=true&resourceVersion={since}&timeoutSeconds=1", None)
        return [json.loads(line)["object"] for line in text.splitlines()]

    def _send(self, method, path, body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        trust = ssl.create_default_context(cafile=self.ca_file)
        host = self.url.removeprefix("https://")
        with closing(http.client.HTTPSConnection(host, context=trust, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status >= 400:
            raise Denied(response.status, json.loads(answer)["message"])
        return answer

    def secret(self, name):
        return {
            key: b64decode(v).decode() for key, v in self("GET", f"{HOME}/secrets/{name}")["data"].items()
        }

    def as_account(self, name, namespace=NAMESPACE, pod=None):
        spec = {"boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": pod}} if pod else {}
        made = self("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {"spec": spec})
        return replace(self, token=made["status"]["token"])

    def new_account(self, name, namespace, role="cluster-admin"):
        self("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": name}})
        if role:
            binding = {
                "metadata": {"name": f"{namespace}-{name}"},
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            }
            self("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        return self.as_account(name, namespace)

    def write_kubeconfig(self, path):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": {"token": self.token}}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        }
        path.write_text(
            yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "only"} | config)
        )
        return path
