"""The kubelet's device plugin and pod resources APIs: their messages, and how to reach them."""

from tonnage_agent.protos import device_plugin_pb2, pod_resources_pb2
from tonnage_agent.protos.device_plugin_pb2 import (
    AllocateRequest,
    AllocateResponse,
    ContainerAllocateResponse,
    DevicePluginOptions,
    Empty,
    ListAndWatchResponse,
    PreferredAllocationRequest,
    PreferredAllocationResponse,
    RegisterRequest,
)
from tonnage_agent.protos.pod_resources_pb2 import ListPodResourcesResponse

__all__ = [
    "AllocateRequest",
    "AllocateResponse",
    "ContainerAllocateResponse",
    "DevicePluginOptions",
    "Empty",
    "ListAndWatchResponse",
    "ListPodResourcesResponse",
    "PreferredAllocationRequest",
    "PreferredAllocationResponse",
    "RegisterRequest",
]

VERSION = device_plugin_pb2.DESCRIPTOR.package
PLUGIN_SERVICE = device_plugin_pb2.DESCRIPTOR.services_by_name["DevicePlugin"].full_name
REGISTRATION_SERVICE = device_plugin_pb2.DESCRIPTOR.services_by_name["Registration"].full_name
POD_RESOURCES_SERVICE = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"].full_name
# Each API has a socket of this name, in a folder of its own.
KUBELET_SOCKET = "kubelet.sock"
# Go's server refuses the default authority, which is the socket's path.
CHANNEL = (("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1))

OPTIONS = DevicePluginOptions(get_preferred_allocation_available=True)
