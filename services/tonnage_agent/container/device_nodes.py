"""The paths of the NVIDIA driver's device nodes, as a container has them."""

# Every container with a card needs these, where the node has them. They give no card by themselves.
CONTROL = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


def card(minor: int) -> str:
    """Return the device node of the card with this minor number, which need not be its index."""
    return f"/dev/nvidia{minor}"


def imex_channel(number: int) -> str:
    """Return the device node of an IMEX channel, by which cards on different nodes share memory."""
    return f"/dev/nvidia-caps-imex-channels/channel{number}"
