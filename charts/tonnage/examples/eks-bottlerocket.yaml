# EKS nodes that run one of Bottlerocket's NVIDIA variants.
#
# In the nodes' user data, label them and turn off the device plugin that is built in:
#
#   [settings.kubernetes.node-labels]
#   gpu = "on"
#   [settings.kubelet-device-plugins.nvidia]
#   enabled = false
settings:
  agent:
    # Its runtime ignores NVIDIA_VISIBLE_DEVICES in an unprivileged container.
    deviceListStrategy: volume-mounts
    passDeviceSpecs: true
    # /usr/local is read-only.
    hookPath: /opt/tonnage-agent
    lockDir: /opt/tonnage-agent/locks
