"""The kubelet's device plugin and pod resources APIs: the messages and fields that the agent uses."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
PLUGIN_SERVICE = f"{VERSION}.DevicePlugin"
REGISTRATION_SERVICE = f"{VERSION}.Registration"
POD_RESOURCES_SERVICE = "v1.PodResourcesLister"
# Each API has a socket of this name, in a folder of its own.
KUBELET_SOCKET = "kubelet.sock"
# Go's server refuses the default authority, which is the socket's path.
CHANNEL = (("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1))

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
    "string": _Field.TYPE_STRING,
}

# A field's position is its number on the wire, from 1. `*` marks a repeated field.
_MESSAGES: dict[str, dict[str, str]] = {
    "Empty": {},
    "DevicePluginOptions": {"pre_start_required": "bool", "get_preferred_allocation_available": "bool"},
    "RegisterRequest": {
        "version": "string",
        "endpoint": "string",
        "resource_name": "string",
        "options": "DevicePluginOptions",
    },
    "NUMANode": {"id": "int64"},
    "TopologyInfo": {"nodes": "*NUMANode"},
    "Device": {"id": "string", "health": "string", "topology": "TopologyInfo"},
    "ListAndWatchResponse": {"devices": "*Device"},
    "ContainerPreferredAllocationRequest": {
        "available": "*string",
        "must_include": "*string",
        "size": "int32",
    },
    "PreferredAllocationRequest": {"containers": "*ContainerPreferredAllocationRequest"},
    "ContainerPreferredAllocationResponse": {"ids": "*string"},
    "PreferredAllocationResponse": {"containers": "*ContainerPreferredAllocationResponse"},
    "ContainerAllocateRequest": {"ids": "*string"},
    "AllocateRequest": {"containers": "*ContainerAllocateRequest"},
    # On the wire, a map is a list of these.
    "Env": {"key": "string", "value": "string"},
    "Mount": {"container_path": "string", "host_path": "string", "read_only": "bool"},
    "ContainerAllocateResponse": {"envs": "*Env", "mounts": "*Mount"},
    "AllocateResponse": {"containers": "*ContainerAllocateResponse"},
    "ContainerDevices": {"resource_name": "string"},
    "ContainerResources": {"name": "string", "devices": "*ContainerDevices"},
    "PodResources": {"name": "string", "namespace": "string", "containers": "*ContainerResources"},
    "ListPodResourcesResponse": {"pods": "*PodResources"},
}


def _describe() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="deviceplugin.proto", package=VERSION, syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
            item = kind.removeprefix("*")
            field = message.field.add(name=key, number=number, label=label)
            field.type = _SCALARS.get(item, _Field.TYPE_MESSAGE)
            if item not in _SCALARS:
                field.type_name = f".{VERSION}.{item}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _describe()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{VERSION}.{name}"))


Empty = _message("Empty")
DevicePluginOptions = _message("DevicePluginOptions")
RegisterRequest = _message("RegisterRequest")
ListAndWatchResponse = _message("ListAndWatchResponse")
PreferredAllocationRequest = _message("PreferredAllocationRequest")
PreferredAllocationResponse = _message("PreferredAllocationResponse")
AllocateRequest = _message("AllocateRequest")
AllocateResponse = _message("AllocateResponse")
ListPodResourcesResponse = _message("ListPodResourcesResponse")

OPTIONS = DevicePluginOptions(get_preferred_allocation_available=True)
