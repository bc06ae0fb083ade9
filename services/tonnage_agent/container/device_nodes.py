"""The paths of the NVIDIA driver's device nodes, as a container has them."""

# Every container with a card needs these, where the node has them. They give no card by themselves.
CONTROL = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


def card(minor: int) -> str:
    """A card's minor number need not be its index."""
    return f"/dev/nvidia{minor}"


def imex_channel(number: int) -> str:
    return f"/dev/nvidia-caps-imex-channels/channel{number}"
