"""The agent finds the cache file that a real container writes, and knows that container's cgroup."""

from tests.node.harness.image import IDLE
from tests.node.harness.node import reporter
from tests.support.waiting import until
from tonnage_agent.deleted_pods.cgroups import pod_of_cgroup

# It writes a cache of version 1 that says paused and limited, and waits for both fields to be 0.
WAIT_TO_BURST = rf"""
put() {{ printf "$1" | dd of=$CUDA_DEVICE_MEMORY_SHARED_CACHE bs=1 seek=$2 conv=notrunc 2> /dev/null; }}
put '\116\367\057\001\001' 0; put '\001\000\000\000\377\377\377\377' 2008900; put '\000' 2008952
fields() {{ echo $(od -A n -t d4 -j 2008900 -N 8 $CUDA_DEVICE_MEMORY_SHARED_CACHE); }}
until [ "$(fields)" = "0 0" ]; do sleep 0.1; done
grep :pids: /proc/self/cgroup
{IDLE}
"""


async def test_a_lone_container_is_resumed_and_may_burst(node, machine):
    await node.add_pod("a", reporter(then=WAIT_TO_BURST, mem=1000, cores=30))
    pod = await node.world.running("a")

    [cgroup] = await until(lambda: machine.output(pod, "app")[1:])

    assert pod_of_cgroup(cgroup) == pod["metadata"]["uid"]
