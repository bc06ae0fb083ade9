# Nodes that NVIDIA's GPU Operator manages. The default values work there too: these only select the Operator's nodes
# in place of those labelled gpu=on.
#
# Turn the Operator's own device plugin off, with devicePlugin.enabled=false in its chart.
agent:
  nodeSelector: {nvidia.com/gpu.present: "true"}

  # With the Operator's cdi.nriPluginEnabled there is no RuntimeClass. Add Tonnage's namespace to the variable
  # NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES in the Operator's toolkit.env, and ask for the cards like this:
  # podAnnotations: {nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all}
