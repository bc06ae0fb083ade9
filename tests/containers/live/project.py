"""The compose file under a name, ports and an output folder of its own, apart from any other stack."""

import os
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

from testcontainers.compose import DockerCompose

from tests.containers.support import ROOT, WITHOUT
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK, Ports

_SECONDS = 600
_PUBLISHED = ("KUBE_APISERVER", "NATS", "PROMETHEUS", "GRAFANA", "JAEGER")
ABSENT = os.environ.get(WITHOUT, "").split()


def docker(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        ["docker", *arguments],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


class Project:
    def __init__(self, output: Path) -> None:
        name = f"tonnage-test-{uuid.uuid4().hex[:8]}"
        self.image = f"tonnage:{name}"
        self.host = Stack(output / "compose")
        with closing(Ports()) as ports:
            self.environ = {f"{each}_PORT": str(ports[each]) for each in _PUBLISHED}
        self.environ |= {
            "COMPOSE_PROJECT_NAME": name,
            "TONNAGE_IMAGE": self.image,
            "TONNAGE_OUTPUT_DIR": str(output),
            # Empty means the default, and outranks a .env file.
            **dict.fromkeys(("TONNAGE_NODES", "TONNAGE_SETTINGS_DIR", "COMPOSE_PROFILES"), ""),
        }
        self.compose = DockerCompose(ROOT, "docker-compose.yml")

    def url(self, service: str) -> str:
        return f"http://{LOOPBACK}:{self.environ[f'{service.upper()}_PORT']}"

    def up(self) -> None:
        try:
            self.compose.start()
        except subprocess.CalledProcessError as error:
            logs = docker("compose", "logs", "--tail=8").stdout
            raise AssertionError(f"{error.stderr.decode()[-3000:]}\n{logs}") from None

    def observe(self) -> None:
        services = [name for name in ("prometheus", "grafana", "jaeger") if name not in ABSENT]
        DockerCompose(ROOT, "docker-compose.yml", profiles=["observability"], services=services).start()

    def down(self, *flags: str) -> None:
        docker("compose", "--profile=observability", "down", *flags)
