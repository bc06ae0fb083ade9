"""Annotation and label keys that all vendors share. docs/reference/pods-and-nodes.md describes them."""

# What a pod's author may set.
NODE_POLICY = "hami.io/node-scheduler-policy"
GPU_POLICY = "hami.io/gpu-scheduler-policy"
SCORING_WEIGHTS = "hami.io/device-scoring-weights"
NUMA_ALIGNMENT = "hami.io/numa-alignment"
WEBHOOK = "hami.io/webhook"

# What a Binding adds to a pod for HAMi's device plugins.
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"

# The cordon and the locks of a node, and Tonnage's own records on nodes and pods.
CORDON = "hami.io/device-cordon"
LOCK = "hami.io/mutex.lock"
LOCK_STAMP = "tonnage.io/lock-stamp"
LOCK_CONFIRMED = "tonnage.io/lock-confirmed"
MLU_LOCK = "cambricon.com/dsmlu.lock"
MLU_LOCK_STAMP = "tonnage.io/dsmlu-lock-stamp"
VENDORS_LOCK = "tonnage.io/vendors.lock"
VENDORS_LOCK_STAMP = "tonnage.io/vendors-lock-stamp"
SETTLED = "tonnage.io/settled"
WOKEN = "tonnage.io/woken"
GRANTED_SCOPE = "tonnage.io/granted-scope"
RECORDED_UP_TO = "tonnage.io/deletions-recorded"
POSSIBLE_CARDS = "tonnage.io/possible-cards"
SLICE_INFIX = ".slice.tonnage.io/"

# Which nodes Tonnage serves, failover and drains, and pods that were deleted by force.
SERVED = "tonnage.io/served"
UNREACHABLE = "tonnage.io/unreachable"
DRAINABLE = "tonnage.io/drainable"
REPLACEABLE = "tonnage.io/replaceable"
DELETED_POD_PREFIX = "deleted.tonnage.io/"

# Gangs, preemption, topology and quotas.
POD_GROUP = "scheduling.x-k8s.io/pod-group"
GANG = "tonnage.io/gang"
GANG_SIZE = "tonnage.io/gang-size"
REQUIRED_TOPOLOGY = "tonnage.io/required-topology"
PREFERRED_TOPOLOGY = "tonnage.io/preferred-topology"
GANG_MEMBER = "tonnage.io/gang-member"
GANG_SEAT = "tonnage.io/gang-seat"
GANG_OWNERS = "tonnage.io/gang-owners"
EARMARK = "tonnage.io/earmark"
GANG_EARMARK = "tonnage.io/gang-earmark"
GANG_EVICTION = "tonnage.io/gang-eviction"
PREEMPTIBLE = "tonnage.io/preemptible"
PREEMPT_AFTER = "tonnage.io/preempt-after"
LEAF_SWITCH = "fabric.topograph.run/tier-0"
DEVICE_TYPE = "tonnage.io/device-type"

# A pod's label that picks its queue, which is also the name of the scheduling gate.
QUEUE = "tonnage.io/queue"
# On accounting's lease: the past use of the queues that have no object.
PAST_USE = "tonnage.io/past-use"
# On a node: a place that is kept for a moved pod's replacement.
KEPT_PLACE_PREFIX = "kept.tonnage.io/"
# On a pod: the Unix time since which all of its slices have been idle.
IDLE_SINCE = "tonnage.io/idle-since"
