"""A settings file, and HAMi's device-config.yaml both bare and in its ConfigMap."""

import textwrap

SETTINGS_FILE = """\
# Café
log:
  level: debug
scheduler:
  holdSeconds: 45
admission:
  certFile: /etc/café/tls.crt
  ignoreNamespaces: [kube-system]
"""
HAMI_CONFIG = """\
nvidia:
  resourceCountName: example.com/cards
  resourceMemoryName: example.com/memory
  memoryFactor: 1024
  deviceSplitCount: 7
  preConfiguredDeviceMemory: 0
  runtimeClassName:
  migProfileAllowlist:
  - models: [A30]
    profiles: [1g.6gb]
iluvatars:
- chipName: Z9
  commonWord: Z9
  resourceCountName: iluvatar.ai/Z9-vgpu
vnpus:
  configs:
  - chipName: X1
    commonWord: AscendX1
    resourceName: huawei.com/X1
    resourceMemoryName: huawei.com/X1-memory
    memoryAllocatable: 8000
    aiCore: 8
    templates:
    - {name: half, memory: 4000, aiCore: 4, aiCPU: 2}
"""
_INDENTED = textwrap.indent(HAMI_CONFIG, "    ")
HAMI_CONFIG_MAP = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  device-config.yaml: |-\n{_INDENTED}"
