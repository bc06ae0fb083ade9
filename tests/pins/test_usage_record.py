"""The ConfigMap in which a day's usage is stored. A later release must still read the recorded one."""

import base64
import gzip
import json

from tests.pins.pinning import as_json, check_record, read_record
from tests.support.recorders import MIDNIGHT, Cluster
from tonnage.model.use import SliceUse, UseReport
from tonnage.views.card_hours import Gap, Hours

KEY = "usage.json.gz"


async def test_a_day_is_written_as_recorded():
    cluster = Cluster()
    view = await cluster.start_view()
    cluster.use.add(UseReport(1, "n1", 15, (SliceUse("p0", "app", "A100", 4000, 20, 0, 0, 0),)), 0)
    cluster.run("ml", 0.5)
    cluster.run("web", 1, "T4")
    await cluster.wait(180, writer=view)
    cluster.kill(view)
    cluster.now += 180
    await (await cluster.start_view()).catch_up()

    (stored,) = cluster.kube.objects.values()

    del stored["metadata"]["resourceVersion"]
    # The record has the JSON itself, since versions of zlib compress it differently.
    stored["binaryData"][KEY] = json.loads(gzip.decompress(base64.b64decode(stored["binaryData"][KEY])))
    check_record("usage-configmap.json", as_json(stored))


async def test_the_recorded_day_is_read_and_continued():
    cluster, stored = Cluster(MIDNIGHT + 36_360), read_record("usage-configmap.json")
    packed = gzip.compress(json.dumps(stored["binaryData"][KEY]).encode())
    cluster.kube.put(stored | {"binaryData": {KEY: base64.b64encode(packed).decode()}})
    cluster.run("ml")

    await cluster.wait(90, writer=await cluster.start_view())

    report = await cluster.report(["model"], "ml")
    assert report.rows == [Hours(model="A100", granted=0.075, measured=0.025, used=0.01, memory_used=0.0125)]
    assert report.gaps == [Gap("2026-04-01T10:03:00Z", "2026-04-01T10:06:00Z")]
