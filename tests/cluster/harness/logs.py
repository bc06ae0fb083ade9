"""Keeps the logs of the nodes and of Tonnage's pods in one folder, after the kubelet has deleted them."""

import threading
from contextlib import contextmanager, suppress


@contextmanager
def collecting(nodes, folder):
    stop = threading.Event()

    def collect():
        while not stop.wait(1):
            for node in nodes:
                with suppress(FileNotFoundError):  # The kubelet was first.
                    _link_new_logs(node, folder)

    thread = threading.Thread(target=collect, name="log collector")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _link_new_logs(node, folder):
    logs = {f"{node.name}.{log.name}": log for log in node.root.glob("log/*.log")}
    for log in node.root.glob("log/pods/tonnage_*/*/*.log"):
        _, pod, uid = log.parents[1].name.split("_")
        logs[f"{pod}.{uid[:4]}.{log.parent.name}.{log.name}"] = log
    for name, log in logs.items():
        if not (folder / name).exists():
            (folder / name).hardlink_to(log)
