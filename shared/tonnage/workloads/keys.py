"""The labels and annotations that other projects put on pods. docs/reference/workloads.md lists them."""

# Kubernetes' own controllers.
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
POD_INDEX = "apps.kubernetes.io/pod-index"

# Volcano.
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_TASK = "volcano.sh/task-spec"
VOLCANO_TASK_INDEX = "volcano.sh/task-index"

# LeaderWorkerSet.
LWS = "leaderworkerset.sigs.k8s.io/"
LWS_NAME = f"{LWS}name"
LWS_GROUP_INDEX = f"{LWS}group-index"
LWS_GROUP_KEY = f"{LWS}group-key"
LWS_WORKER_INDEX = f"{LWS}worker-index"
LWS_REVISION = f"{LWS}template-revision-hash"
LWS_SIZE = f"{LWS}size"
LWS_EXCLUSIVE = f"{LWS}exclusive-topology"
LWS_SUBGROUP_KEY = f"{LWS}subgroup-key"
LWS_SUBGROUP_SIZE = f"{LWS}subgroup-size"
LWS_SUBGROUP_POLICY = f"{LWS}subgroup-policy-type"
LWS_SUBGROUP_EXCLUSIVE = f"{LWS}subgroup-exclusive-topology"

# JobSet.
JOBSET = "jobset.sigs.k8s.io/"
JOBSET_NAME = f"{JOBSET}jobset-name"
JOBSET_UID = f"{JOBSET}jobset-uid"
JOBSET_ATTEMPT = f"{JOBSET}restart-attempt"
JOBSET_ROLE = f"{JOBSET}replicatedjob-name"
JOBSET_JOB_INDEX = f"{JOBSET}job-index"
JOBSET_GLOBAL_INDEX = f"{JOBSET}job-global-index"
JOBSET_JOB_KEY = f"{JOBSET}job-key"
JOBSET_EXCLUSIVE = f"alpha.{JOBSET}exclusive-topology"
JOBSET_NODE_SELECTOR = f"alpha.{JOBSET}node-selector"

# Kubeflow's operators.
KUBEFLOW = "training.kubeflow.org/"
KUBEFLOW_OPERATOR = f"{KUBEFLOW}operator-name"
KUBEFLOW_JOB = f"{KUBEFLOW}job-name"
KUBEFLOW_ROLE = f"{KUBEFLOW}job-role"
KUBEFLOW_TYPE = f"{KUBEFLOW}replica-type"
KUBEFLOW_INDEX = f"{KUBEFLOW}replica-index"

# KubeRay.
RAY_GROUP = "ray.io/group"
RAY_REPLICA_INDEX = "ray.io/worker-group-replica-index"
RAY_HOST_INDEX = "ray.io/replica-host-index"

# Kueue.
KUEUE = "kueue.x-k8s.io/"
KUEUE_GROUP = f"{KUEUE}pod-group-name"
KUEUE_GROUP_SIZE = f"{KUEUE}pod-group-total-count"
KUEUE_ROLE = f"{KUEUE}role-hash"
KUEUE_INDEX = f"{KUEUE}pod-group-pod-index"
KUEUE_INDEX_LABEL = f"{KUEUE}pod-group-pod-index-label"
KUEUE_REQUIRED = f"{KUEUE}podset-required-topology"
KUEUE_PREFERRED = f"{KUEUE}podset-preferred-topology"
KUEUE_PODSET_GROUP = f"{KUEUE}podset-group-name"
KUEUE_SLICE_TOPOLOGY = f"{KUEUE}podset-slice-required-topology"
KUEUE_SLICE_SIZE = f"{KUEUE}podset-slice-size"
KUEUE_SLICE_LEVELS = f"{KUEUE}podset-slice-required-topology-constraints"

# KAI.
KAI = "kai.scheduler/"
KAI_REQUIRED = f"{KAI}topology-required-placement"
KAI_PREFERRED = f"{KAI}topology-preferred-placement"
KAI_SEGMENT_SIZE = f"{KAI}segment-size"
KAI_SEGMENT_REQUIRED = f"{KAI}segment-topology-required-placement"
KAI_SEGMENT_PREFERRED = f"{KAI}segment-topology-preferred-placement"
