"""The kubelet's APIs as .proto files, and the message classes that `make protos` generates from them."""
