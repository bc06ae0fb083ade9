# GKE Standard nodes that run Container-Optimized OS, which has the driver and no container toolkit.
#
# Create the node pool with the labels gpu=on and gke-no-default-nvidia-gpu-device-plugin=true, which turns GKE's own
# device plugin off, and with gpu-driver-version=disabled. Then install the driver with Google's DaemonSet.
#
# A workload's image must have /usr/local/nvidia/lib64 on its library path, as NVIDIA's CUDA images do.
settings:
  agent:
    # The kubelet adds the cards' device nodes and the driver's folder, as it does for GKE's plugin.
    deviceListStrategy: envvar
    passDeviceSpecs: true
    driverDir: /home/kubernetes/bin/nvidia
    # /usr/local is read-only, and a library cannot be loaded from most other folders.
    hookPath: /home/kubernetes/bin/tonnage
agent:
  # With no toolkit, only a privileged container can open the cards without being allocated one.
  securityContext: {privileged: true}
  env:
    - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
  volumes:
    - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}}
  volumeMounts:
    - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
admission:
  port: 10250  # A private cluster's API server may reach this port with no firewall rule.
