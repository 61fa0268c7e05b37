# Six of the corpus's measured profiles. benchmarks/corpus/jobs.yaml has their commands.
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: ppo-acrobot
spec:
  basis: measured
  stepsPerS: 1332.0
  cpu:
    cores: 0.996
    queueWaitCores: 0.002106
    voluntarySwitchesPerS: 1.913
    involuntarySwitchesPerS: 5.261
  threads:
    busy: 1
    largestPool: 1
    busyProcesses: 1
    followHost: false
    environment: {}
  memory:
    peakBytes: 339415040
    growthBytesPerS: 8737.0
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 14690.0
  probes:
  - name: light
    cores: 1
    stressors: 1
    retention: 0.3713
    cpuRetention: 0.5043
    durationS: 4.919
  - name: heavy
    cores: 1
    stressors: 2
    retention: 0.2368
    cpuRetention: 0.338
    durationS: 3.534
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:31:12Z'
    rlschedVersion: 0.1.0
    startupS: 3.035
    warmupS: 1.052
    soloS: 8.364
    rateSpread: 0.1067
    profilerCores: 0.009616
    warnings: []
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: td3-halfcheetah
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
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: sac-hopper-2t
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
  name: sac-walker-2t-passive
spec:
  basis: measured
  stepsPerS: 31.77
  cpu:
    cores: 0.9331
    queueWaitCores: 0.02043
    voluntarySwitchesPerS: 10410.0
    involuntarySwitchesPerS: 62.88
  threads:
    busy: 2
    largestPool: 2
    busyProcesses: 1
    followHost: false
    environment:
      OMP_WAIT_POLICY: PASSIVE
  memory:
    peakBytes: 378043392
    growthBytesPerS: 14330.0
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 9587.0
  probes:
  - name: light
    cores: 2
    stressors: 1
    retention: 1.478
    cpuRetention: 1.055
    durationS: 4.191
  - name: heavy
    cores: 2
    stressors: 4
    retention: 0.3391
    cpuRetention: 0.4032
    durationS: 4.217
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:36:17Z'
    rlschedVersion: 0.1.0
    startupS: 3.836
    warmupS: 2.104
    soloS: 9.399
    rateSpread: 0.2167
    profilerCores: 0.009397
    warnings: []
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: ppo-halfcheetah-subprocess
spec:
  basis: measured
  stepsPerS: 1143.0
  cpu:
    cores: 1.057
    queueWaitCores: 0.2342
    voluntarySwitchesPerS: 3193.0
    involuntarySwitchesPerS: 263.9
  threads:
    busy: 3
    largestPool: 1
    busyProcesses: 3
    followHost: false
    environment: {}
  memory:
    peakBytes: 459125760
    growthBytesPerS: 20110.0
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 13650.0
  probes:
  - name: light
    cores: 1
    stressors: 1
    retention: 0.4873
    cpuRetention: 0.5046
    durationS: 4.367
  - name: heavy
    cores: 1
    stressors: 2
    retention: 0.2126
    cpuRetention: 0.3591
    durationS: 4.136
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:32:13Z'
    rlschedVersion: 0.1.0
    startupS: 4.096
    warmupS: 1.083
    soloS: 8.4
    rateSpread: 0.09988
    profilerCores: 0.0109
    warnings: []
---
apiVersion: rlsched.io/v1
kind: JobProfile
metadata:
  name: dqn-acrobot-simulator
spec:
  basis: measured
  stepsPerS: 81.37
  cpu:
    cores: 0.1355
    queueWaitCores: 0.0006864
    voluntarySwitchesPerS: 84.39
    involuntarySwitchesPerS: 0.953
  threads:
    busy: 1
    largestPool: 1
    busyProcesses: 1
    followHost: false
    environment: {}
  memory:
    peakBytes: 334942208
    growthBytesPerS: 677200.0
  io:
    readBytesPerS: 0.0
    writeBytesPerS: 11280.0
  probes:
  - name: light
    cores: 1
    stressors: 1
    retention: 0.965
    cpuRetention: 0.8273
    durationS: 4.195
  - name: heavy
    cores: 1
    stressors: 2
    retention: 0.8773
    cpuRetention: 0.8098
    durationS: 4.195
  machine:
    cpus: 2
    cpuModel: AMD EPYC
    memoryBytes: 25273536512
    architecture: x86_64
    kernel: 7.3.0
  measurement:
    takenAt: '2026-12-25T19:34:06Z'
    rlschedVersion: 0.1.0
    startupS: 3.359
    warmupS: 1.054
    soloS: 9.444
    rateSpread: 0.04618
    profilerCores: 0.01078
    warnings: []
