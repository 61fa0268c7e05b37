apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: spinning
spec:
  basis: measured
  stepsPerS: 58.2
  cpu:
    cores: 1.894
    queueWaitCores: 0.03163
    voluntarySwitchesPerS: 2.74
    involuntarySwitchesPerS: 103.8
  threads:
    busy: 2
    largestPool: 2
    busyProcesses: 1
    followHost: false
    environment: {}
  memory:
    peakBytes: 376029184
    growthBytesPerS: 50970.0
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 9761.0
  probes:
  - name: light
    cores: 2
    stressors: 1
    retention: 0.2679
    cpuRetention: 0.6562
    durationS: 4.362
  - name: heavy
    cores: 2
    stressors: 4
    retention: 0.06384
    cpuRetention: 0.3498
    durationS: 3.926
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:35:49Z'
    rlschedVersion: 0.1.0
    startupS: 3.536
    warmupS: 2.061
    soloS: 8.393
    rateSpread: 0.1118
    profilerCores: 0.009855
    warnings: []
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: every-field
  namespace: lab
spec:
  basis: measured
  stepsPerS: 56.94
  cpu:
    cores: 0.9976
    queueWaitCores: 0.00226
    voluntarySwitchesPerS: 2.019
    involuntarySwitchesPerS: 5.737
  threads:
    busy: 1
    largestPool: 1
    busyProcesses: 1
    followHost: false
    environment: {}
  memory:
    peakBytes: 381238272
    growthBytesPerS: 10610.0
    projectedPeakBytes: 4294967296
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 8703.0
  probes:
  - name: light
    cores: 1
    stressors: 1
    retention: 0.4613
    cpuRetention: 0.5032
    durationS: 4.184
  - name: heavy
    cores: 1
    stressors: 2
    retention: 0.3146
    cpuRetention: 0.3351
    durationS: 4.188
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:37:03Z'
    rlschedVersion: 0.1.0
    startupS: 3.328
    warmupS: 2.096
    soloS: 9.413
    rateSpread: 0.05426
    profilerCores: 0.009454
    warnings: []
  gpu:
    model: Tesla V100-SXM2-16GB
    memoryBytes: 1073741824
    utilisation: 0.4
    selfRetention: 0.7
    batch: 256
  traffic:
    rolloutBytesPerS: 1000000.0
    weightBytesPerS: 200000.0
    sameWeights: true
    pacing: overlap
  chain:
  - role: actor
    members: 2
    rolloutsPerS: 10.0
    rolloutBytesPerS: 1000000.0
    weightBytesPerS: 400000.0
    rolloutWaitShare: 0.1
    weightWaitShare: 0.0
  training:
    framework: rllib
    algorithm: dqn
    environment: ALE/Pong-v5
    images: true
    environments: 4
    workers: 2
    hidden:
    - 64
    - 64
    batch: 256
    updatesPerStep: 0.25
    bufferSize: 1000000
    framesPerStep: 4
    threads: 1
    usesGpu: true
    totalSteps: 10000000
    steps: 5000
    reward: -20.5
  software:
    python: '3.11'
    torch: 2.13.0
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: estimated
spec:
  basis: estimated
  stepsPerS: 49.2
  cpu:
    cores: 0.982
    queueWaitCores: 0.01
  threads:
    busy: 1
    largestPool: 1
    busyProcesses: 1
    followHost: false
    environment: {}
  memory:
    peakBytes: 377000000
  probes: []
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273532416
    architecture: x86_64
    kernel: 7.3.0
  estimation:
    lowStepsPerS: 25.3
    highStepsPerS: 95.6
    extrapolated: false
    warnings:
    - The memory leaves out the replay buffer, whose size was not given.
