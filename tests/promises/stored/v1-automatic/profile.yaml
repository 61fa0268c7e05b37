apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  annotations:
    rlsched.io/last-used: '2026-12-31T01:09:33Z'
    rlsched.io/spec-digest: defdc5744857127f
  name: auto-c378e30523914835
  namespace: default
  resourceVersion: '812'
spec:
  basis: estimated
  cpu:
    cores: 0.328
    queueWaitCores: 0
  estimation:
    extrapolated: false
    highStepsPerS: 4.529
    lowStepsPerS: 2.66
    warnings:
    - The job has only been seen beside busy neighbours.
  machine:
    architecture: amd64
    cores: 1
    cpuModel: Intel Core i7 9xx (Nehalem Class Core i7)
    cpus: 2
    kernel: unknown
    memoryBytes: 3024621568
  memory:
    peakBytes: 3108864
  probes: []
  software:
    imageDigest: 025930a9916d
  stepsPerS: 3.019
  threads:
    busy: 1
    busyProcesses: 1
    environment:
      MKL_NUM_THREADS: '1'
      OMP_NUM_THREADS: '1'
      OMP_WAIT_POLICY: PASSIVE
    largestPool: 1
