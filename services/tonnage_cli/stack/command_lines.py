"""The command lines that run the stack's programs as processes on loopback."""

import sys
from collections.abc import Sequence

import yaml

from tonnage_cli.manifests import Manifest
from tonnage_cli.services import Service
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Program
from tonnage_cli.stack.configuration import Flags, StackConfiguration, arguments, audit_policy
from tonnage_cli.stack.programs import find

# Keeps a folder in the working directory, such as DIR/nats, from shadowing a package.
PYTHON_ENVIRON = {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}


class CommandLines(StackConfiguration):
    """Builds the `Program` for each of the stack's processes, and writes its configuration files."""

    def etcd(self) -> Program:
        """Return the program of the API server's etcd."""
        return Program(
            "etcd",
            _command("etcd", self.etcd_flags()),
            ready_url=f"{self._network.url('etcd', 'https')}/health",
            ready_tls=credentials.etcd_client(self._stack),
            # The next `up` discards its data, so an orderly exit would be a wait for nothing.
            grace_seconds=0,
        )

    def nats(self) -> Program:
        """Return the program of the NATS server.

        It has no readiness probe. The services wait for NATS, and are not ready until it answers.
        """
        return Program("nats", _command("nats-server", self.nats_flags()))

    def kube_apiserver(self) -> Program:
        """Write the audit policy, and return the API server's program."""
        self._write("audit-policy", audit_policy())
        command = _command("kube-apiserver", self.kube_apiserver_flags())
        # Given a grace period, the server would wait a minute for open watches to end.
        return Program("kube-apiserver", command, ready_url=f"{self.api_url}/readyz", grace_seconds=0)

    def kube_controller_manager(self) -> Program:
        """Return the program of the controllers that make service accounts and workloads' pods."""
        name = "kube-controller-manager"
        return Program(name, _command(name, self.kube_controller_manager_flags()), grace_seconds=0)

    def default_kube_scheduler(self) -> Program:
        """Return the program of the stock kube-scheduler, which places the pods that ask for no device."""
        return self._kube_scheduler("kube-scheduler", self.default_kube_scheduler_config())

    def extended_kube_scheduler(self, name: str, profiles: Sequence[str], extender_url: str) -> Program:
        """Return the program of a kube-scheduler that takes those profiles' pods to the extender."""
        return self._kube_scheduler(name, self.extended_kube_scheduler_config(profiles, extender_url))

    def kubelet(self) -> Program:
        """Return the program of the simulated kubelet."""
        return Program("kubelet", [sys.executable, *self.kubelet_arguments()], PYTHON_ENVIRON)

    def service(self, service: Service, nats_url: str, name: str | None = None) -> Program:
        """Return the program of a Tonnage service. An extra replica needs a `name` for its port and log."""
        name = name or service.name
        environ = PYTHON_ENVIRON | self.service_environ(service, nats_url, name)
        command = [sys.executable, "-m", "tonnage_cli", "run", service.name]
        return Program(name, command, environ, f"{self.service_url(service, name)}/readyz")

    def _kube_scheduler(self, name: str, configuration: Manifest) -> Program:
        self._write(name, configuration)
        command = _command("kube-scheduler", self.kube_scheduler_flags(name))
        # Kubernetes 1.30's kube-scheduler has no /readyz.
        ready_url = f"{self._network.url(name, 'https')}/healthz"
        return Program(name, command, ready_url=ready_url, grace_seconds=0)

    def _write(self, name: str, manifest: Manifest) -> None:
        self.config_file(name).write_text(yaml.safe_dump(manifest))


def _command(program: str, flags: Flags) -> list[str]:
    return [str(find(program)), *arguments(flags)]
