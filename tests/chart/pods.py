"""Runs the cluster's own Pod objects as local processes.

Arguments, variables, files and tokens are the pod's. Only three things are changed in them: a mount path
becomes a folder of the pod's, a listening address a free loopback port, and a Service's address that port.
"""

import http.client
import itertools
import re
import ssl
import subprocess
import sys
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import yaml

from tests.chart.api import HOME
from tests.chart.helm import NAMESPACE
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import PYTHON_ENVIRON
from tonnage_cli.stack.ports import LOOPBACK
from tonnage_cli.stack.programs import find

_ENTRYPOINT = [sys.executable, "-m", "tonnage_cli"]
_IN_THE_IMAGE = {"python": sys.executable}
_LISTENER = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1):(\d+)")
_SERVICE = re.compile(rf"(?:([-\w]+)\.)?([-\w]+)\.{NAMESPACE}\.svc:(\d+)")


class Network:
    def __init__(self, api, ports, pods):
        self._api, self._ports, self._pods = api, ports, pods

    def port(self, pod, port):
        """Takes a container port's number or name."""
        containers = pod["spec"]["containers"]
        named = {p["name"]: p["containerPort"] for c in containers for p in c.get("ports", [])}
        return self._ports[f"{pod['metadata']['name']}:{named[port] if isinstance(port, str) else port}"]

    def resolve(self, service, port, host=None, turn=0):
        spec = self._api("GET", f"{HOME}/services/{service}")["spec"]
        (target,) = (each["targetPort"] for each in spec["ports"] if each["port"] == port)
        pods = [pod for pod in self._pods if spec["selector"].items() <= pod["metadata"]["labels"].items()]
        if host:
            pods = [p for p in pods if (p["spec"]["hostname"], p["spec"]["subdomain"]) == (host, service)]
        return self.port(pods[turn % len(pods)], target)


class RunningPod:
    # Spreads the clients over a Service's pods.
    _turns = itertools.count()

    def __init__(self, pod, api, network, stack, source=None):
        """`source` is a checkout whose code runs in place of the working tree's."""
        self._path = {"PYTHONPATH": f"{source}/shared:{source}/services"} if source else {}
        self.pod, self.name = pod, pod["metadata"]["name"]
        self.children = []
        self._api, self._network, self._stack = api, network, stack
        self._folder = stack.root / "pods" / self.name
        self._turn = next(self._turns)
        self._generations = itertools.count()
        self._volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}

    def port(self, name):
        return self._network.port(self.pod, name)

    def start(self):
        self.mount()
        for container in self.pod["spec"].get("initContainers", []):
            subprocess.run(self._program(container).command, check=True, timeout=60)
        for container in self.pod["spec"]["containers"]:
            self.children.append(Child(self._stack, self._program(container)))

    def stop(self):
        while self.children:
            self.children.pop().stop()

    def run_to_completion(self):
        """Runs a Job's pod, and reports how it ended as a kubelet would."""
        self.start()
        try:
            failed = any(child.process.wait(100) for child in self.children)
        finally:
            self.stop()
        phase = {"status": {"phase": "Failed" if failed else "Succeeded"}}
        self._api("PATCH", f"{HOME}/pods/{self.name}/status", phase)

    def passes(self, probe):
        """Whether every container passes that probe. Raises if one has exited."""
        assert all(child.ready() for child in self.children)
        return all(self._get(c[probe]["httpGet"]) for c in self.pod["spec"]["containers"] if probe in c)

    def mount(self):
        """Writes or renews the volumes' files as the kubelet does, behind one link that is swapped."""
        generation = f"..{next(self._generations)}"
        for name, volume in self._volumes.items():
            folder = self._folder / name
            (folder / generation).mkdir(parents=True)
            files = self._files(volume)
            for file, text in files.items():
                (folder / generation / file).write_text(self._for_volume(name, text))
            (folder / "..new").symlink_to(generation)
            (folder / "..new").replace(folder / "..data")
            for file in files:
                with suppress(FileExistsError):
                    (folder / file).symlink_to(f"..data/{file}")
            if "hostPath" in volume:
                host = Path(volume["hostPath"]["path"])
                assert host.is_relative_to(self._stack.root)
                host.mkdir(parents=True, exist_ok=True)

    def _files(self, volume):
        if source := volume.get("configMap"):
            data = self._api("GET", f"{HOME}/configmaps/{source['name']}")["data"]
        elif source := volume.get("secret"):
            data = self._api.secret(source["secretName"])
        else:
            return {}
        return {item["path"]: data[item["key"]] for item in source["items"]} if "items" in source else data

    def _for_volume(self, name, text):
        for container in self.pod["spec"]["containers"]:
            if any(mount["name"] == name for mount in container.get("volumeMounts", [])):
                text = self._localize(container, text)
        if name == "kube-scheduler":
            config = yaml.safe_load(text)
            config["clientConnection"]["kubeconfig"] = str(self._folder / "kubeconfig")
            return yaml.safe_dump(config)
        return text

    def _localize(self, container, text):
        def service(match):
            return f"localhost:{self._network.resolve(match[2], int(match[3]), match[1], self._turn)}"

        text = _LISTENER.sub(lambda match: f"{LOOPBACK}:{self.port(int(match[1]))}", text)
        text = _SERVICE.sub(service, text).replace("=0.0.0.0", f"={LOOPBACK}")
        text = re.sub(r"(?<=--secure-port=)\d+", lambda match: str(self.port(int(match[0]))), text)
        for mount in container.get("volumeMounts", []):
            if "hostPath" not in self._volumes[mount["name"]]:
                path = rf"(?<![-\w/]){re.escape(mount['mountPath'])}(?![-\w])"
                text = re.sub(path, str(self._folder / mount["name"]), text)
        return text

    def _environment(self, container):
        env = {}
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if key := source.get("secretKeyRef"):
                env[entry["name"]] = self._api.secret(key["name"])[key["key"]]
            elif field := source.get("fieldRef"):
                part, name = field["fieldPath"].split(".")
                env[entry["name"]] = self.pod[part][name]
            else:
                env[entry["name"]] = self._localize(container, _expand(entry["value"], env))
        return env

    def _identity(self):
        """A token bound to the pod, if the API server gave it a volume for one."""
        if not any("projected" in volume for volume in self._volumes.values()):
            return {}
        account = self._api.as_account(self.pod["spec"]["serviceAccountName"], pod=self.name)
        (token := self._folder / "token").write_text(account.token)
        kubeconfig = account.write_kubeconfig(self._folder / "kubeconfig")
        return {
            "TONNAGE_KUBE_CLIENT__KUBECONFIG": str(kubeconfig),
            "TONNAGE_AGENT__REFIT_TOKEN_FILE": str(token),
        }

    def _program(self, container):
        env = self._environment(container)
        command = container.get("command")
        words = [_expand(word, env) for word in (command or [])[1:] + container["args"]]
        # The addresses in the renewer's spec end up in Secrets, and are changed in the pods that mount those.
        words = [word if word.startswith("{") else self._localize(container, word) for word in words]
        program = [_IN_THE_IMAGE.get(command[0]) or find(command[0])] if command else _ENTRYPOINT
        name = f"{self.name}-{container['name']}"
        return Program(
            name, [*program, *words], PYTHON_ENVIRON | self._path | env | self._identity(), grace_seconds=0
        )

    def _get(self, probe):
        address = LOOPBACK, self.port(probe["port"])
        if probe["scheme"] == "HTTPS":
            # As the kubelet, which checks no certificate.
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(*address, timeout=5, context=trust)
        else:
            connection = http.client.HTTPConnection(*address, timeout=5)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", probe["path"])
            return connection.getresponse().status == 200
        return False


def _expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), text)


def fetch(pod, port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{pod.port(port)}{path}", timeout=20) as response:
        return response.read().decode()
