"""Files for `tonnage simulate`."""

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,4096,2,A10\nn2,8000,4096,2,A100\n"
HEADING = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = HEADING + "half,1000,1,1,500,\n" * 2 + "odd,1000,1,1,125,\nweb,1000,1,0,0,\npair,1000,1,2,1000,\n"


def listed(**kinds):
    return {"kind": "List", "items": [item | {"kind": kind} for kind, some in kinds.items() for item in some]}
