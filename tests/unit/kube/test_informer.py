"""The informer, on an API server whose lists and watch events are scripted."""

import asyncio

import msgspec
import pytest

from tonnage.kube.client import Rejected
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage.kube.watch import Rewound
from tonnage.model.objects import KubeObject

EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}


class ScriptEnded(Exception):
    pass


def stub(name, version):
    return {"metadata": {"name": name, "uid": f"uid-{name}", "resourceVersion": str(version)}}


def listing(version, *names):
    return {"metadata": {"resourceVersion": str(version)}, "items": [stub(name, version) for name in names]}


def event(kind, name, version):
    return {"type": kind, "object": stub(name, version)}


class ScriptedKube:
    """Answers each request with the script's next step: a list, a watch's events, or an error."""

    def __init__(self, *script):
        self.broken_watches, self.watched_from = {}, []
        self._script = list(script)

    def _next(self):
        step = self._script.pop(0) if self._script else ScriptEnded()
        if isinstance(step, Exception):
            raise step
        return step

    async def get(self, path, kind, params, accept):
        return msgspec.convert(self._next(), kind)

    async def lines(self, path, params, accept, silence):
        self.watched_from.append(params["resourceVersion"])
        for line in self._next():
            yield msgspec.json.encode(line)


async def calls_of(informer, **more):
    calls = []
    handlers = Handlers[KubeObject](
        on_update=lambda item: calls.append(f"update {item.metadata.name} at {informer.version}"),
        on_delete=lambda key, final: calls.append(f"delete {key} {final and final.metadata.version}"),
        before_list=lambda items: calls.append(f"list of {len(items)}"),
        after_list=lambda items: calls.append("again" if informer.synced.is_set() else "first"),
        **more,
    )
    with pytest.raises(ScriptEnded):
        await informer.run(handlers)
    return calls


async def test_changes_reach_the_cache_and_the_handlers():
    changes = [event("ADDED", "b", 6), event("MODIFIED", "b", 7), event("DELETED", "a", 8)]
    informer = Informer(ScriptedKube(listing(5, "a"), changes), "/things", KubeObject)

    calls = await calls_of(informer)

    assert calls == [
        "list of 1",
        "update a at 5",
        "first",
        "update b at 6",
        "update b at 7",
        "delete uid-a 8",
    ]
    assert {key: item.metadata.version for key, item in informer.items.items()} == {"uid-b": 7}
    assert informer.synced.is_set()


async def test_a_relist_becomes_the_deletions_and_updates_that_were_missed():
    kube = ScriptedKube(listing(5, "a", "b"), [EXPIRED], listing(9, "b", "c"))
    informer = Informer(kube, "/things", KubeObject, key=by_name)

    calls = await calls_of(informer)

    assert calls[4:] == ["list of 2", "delete a None", "update b at 9", "update c at 9", "again"]
    assert (list(informer.items), kube.watched_from) == (["b", "c"], ["5", "9"])


async def test_an_owners_store_is_compared_with_the_list_and_nothing_is_cached():
    informer = Informer(ScriptedKube(listing(5, "a")), "/things", KubeObject, key=by_name)

    calls = await calls_of(informer, known_keys=lambda: ["z", "a", "y", "z"])

    assert calls == ["list of 1", "delete z None", "delete y None", "update a at 5", "first"]
    assert informer.items == {}


async def test_the_watch_waits_for_an_owner_that_applies_lists_itself():
    kube = ScriptedKube(listing(5, "a"), [event("ADDED", "b", 6)])
    informer, replaced = Informer(kube, "/things", KubeObject), []

    async def replace(items):
        await asyncio.sleep(0.01)
        replaced.append((len(items), informer.version, informer.synced.is_set(), list(kube.watched_from)))

    assert await calls_of(informer, replace=replace) == ["list of 1", "first", "update b at 6"]
    assert (replaced, informer.items) == ([(1, 5, False, [])], {})


async def test_a_watch_starts_where_a_load_ended():
    kube = ScriptedKube(listing(5, "a"), [event("ADDED", "b", 6)])
    informer, loaded = Informer(kube, "/things", KubeObject), []

    await informer.load(loaded.extend)

    assert (len(loaded), informer.version, informer.synced.is_set()) == (1, 5, True)
    assert await calls_of(informer, known_keys=list) == ["update b at 6"]
    assert kube.watched_from == ["5"]


async def test_a_failed_list_is_raised_by_load_and_retried_by_run():
    refusal = Rejected(403, "forbidden")
    informer = Informer(ScriptedKube(refusal, refusal, listing(5, "a")), "/things", KubeObject)

    with pytest.raises(Rejected):
        await informer.load(list)

    assert not informer.synced.is_set()
    assert await calls_of(informer) == ["list of 1", "update a at 5", "first"]


async def test_a_restored_cluster_ends_the_informer():
    informer = Informer(ScriptedKube(listing(5, "a"), [EXPIRED], listing(3, "b")), "/things", KubeObject)

    with pytest.raises(Rewound):
        await informer.run()


async def test_an_informer_that_survives_a_restore_takes_the_older_list_as_the_truth():
    kube = ScriptedKube(listing(5, "a"), [EXPIRED], listing(3, "b"), listing(3, "b"))
    informer = Informer(kube, "/things", KubeObject, key=by_name, survive_restore=True)

    assert (await calls_of(informer))[3:] == ["list of 1", "delete a None", "update b at 3", "again"]
