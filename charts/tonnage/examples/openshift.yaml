# OpenShift with NVIDIA's GPU Operator.
#
# Set devicePlugin.enabled to false in the ClusterPolicy, and let the agent mount host folders:
#
#   oc adm policy add-scc-to-user privileged --namespace tonnage --serviceaccount tonnage-agent
#
# SELinux lets a workload use HAMi-core's files only if they are labelled for containers. On each GPU node, as from a
# MachineConfig:
#
#   mkdir -p /var/lib/tonnage && chcon -R -t container_file_t -l s0 /var/lib/tonnage
runAsId: 0  # OpenShift gives the other pods their user.
settings:
  agent:
    hookPath: /var/lib/tonnage
    lockDir: /var/lib/tonnage/locks
agent:
  nodeSelector: {nvidia.com/gpu.present: "true"}
  securityContext:
    # The SELinux type that may connect to the kubelet's socket.
    seLinuxOptions: {type: spc_t, level: s0}
