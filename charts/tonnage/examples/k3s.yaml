# k3s, or any cluster where NVIDIA's runtime is a RuntimeClass and not the default.
#
# Install the driver and the container toolkit on each GPU node, restart k3s so that it finds the runtime, and label
# the node gpu=on.
agent:
  runtimeClassName: nvidia  # for the agent, and for every pod that asks for an NVIDIA card
