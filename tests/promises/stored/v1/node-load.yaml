apiVersion: rlsched.io/v1
kind: NodeLoad
metadata:
  name: node-1
spec:
  observedAt: '2026-12-28T04:00:00Z'
  cpuCores: 1.5
  pods:
  - uid: u
    cpuCores: 1.0
    gpuMemoryBytes: 1073741824
  otherGpuMemoryBytes: 1024
