apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobprofiles.rlsched.io
spec:
  group: rlsched.io
  scope: Namespaced
  names: {kind: JobProfile, listKind: JobProfileList, plural: jobprofiles, singular: jobprofile}
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Steps/s, type: number, jsonPath: .spec.stepsPerS}
    - {name: Cores, type: number, jsonPath: .spec.cpu.cores}
    - {name: Threads, type: integer, jsonPath: .spec.threads.busy}
    - {name: Basis, type: string, jsonPath: .spec.basis}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: What one job needs and does when alone, and how it reacts to pressure. `rlsched profile` writes it.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [stepsPerS, cpu, threads, memory, machine]
            x-kubernetes-validations:
            - rule: "self.basis == 'measured' ? has(self.measurement) : has(self.estimation)"
              message: a measured profile needs `measurement`, and an estimated one `estimation`
            properties:
              basis: {type: string, enum: [measured, estimated], default: measured}
              stepsPerS: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18, description: "The rate alone, after the warm-up."}
              cpu:
                description: The whole process tree, alone.
                type: object
                required: [cores, queueWaitCores]
                properties:
                  cores: {type: number, minimum: 0, maximum: 1000000, description: CPU seconds used in each second.}
                  queueWaitCores: {type: number, minimum: 0, maximum: 1000000, description: The mean number of threads waiting for a CPU.}
                  voluntarySwitchesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                  involuntarySwitchesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
              threads:
                type: object
                required: [busy, largestPool, busyProcesses]
                properties:
                  busy: {type: integer, minimum: 1, maximum: 1000000, description: Threads that ran at least a twentieth as long as the busiest.}
                  largestPool: {type: integer, minimum: 1, maximum: 1000000, description: The most busy threads in one process.}
                  busyProcesses: {type: integer, minimum: 1, maximum: 1000000}
                  followHost: {type: boolean, description: Whether the pool grows with the host's core count. Absent if unknown.}
                  environment:
                    description: The variables that govern threads, as they were set.
                    type: object
                    additionalProperties: {type: string}
              memory:
                description: Proportional set size, summed over the tree.
                type: object
                required: [peakBytes]
                properties:
                  peakBytes: {type: integer, minimum: 0, maximum: 1.0e+18}
                  growthBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                  projectedPeakBytes: {type: integer, minimum: 0, maximum: 1.0e+18, description: Once its replay buffer is full.}
              io:
                description: Traffic to and from storage.
                type: object
                required: [readBytesPerS, writeBytesPerS]
                properties:
                  readBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                  writeBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
              gpu:
                description: The NVIDIA GPU that the job used. Absent if none.
                type: object
                required: [model, memoryBytes]
                properties:
                  model: {type: string}
                  memoryBytes: {type: integer, minimum: 0, maximum: 1.0e+18}
                  utilisation: {type: number, minimum: 0, maximum: 1, description: The share of the time in which it ran a kernel.}
                  selfRetention: {type: number, minimum: 0, maximum: 100, description: Its rate beside a copy of itself over its rate alone.}
                  batch: {type: integer, minimum: 1, maximum: 1000000, description: Samples in one gradient step.}
              traffic:
                description: What this role exchanges with all its peers in a gang, at full speed.
                type: object
                required: [rolloutBytesPerS, weightBytesPerS]
                properties:
                  rolloutBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18, description: From actors to learners.}
                  weightBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18, description: From learners to actors.}
                  sameWeights: {type: boolean, description: "The weights' bytes are those of one copy, which every actor gets."}
                  pacing: {type: string, enum: [overlap, turns], description: "Actors work on while data is on its way; or they and the learner never work at once."}
              chain:
                description: What the job's actors or its learner counted on rlsched.chain. Rates are sums, and shares means.
                type: array
                items:
                  type: object
                  required: [role, members, rolloutsPerS, rolloutBytesPerS, weightBytesPerS, rolloutWaitShare, weightWaitShare]
                  properties:
                    role: {type: string, enum: [learner, actor]}
                    members: {type: integer, minimum: 1, maximum: 1000000}
                    rolloutsPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                    rolloutBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                    weightBytesPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                    rolloutWaitShare: {type: number, minimum: 0, maximum: 1, description: "Of the time: a learner for rollouts, an actor for room in its queue."}
                    weightWaitShare: {type: number, minimum: 0, maximum: 1}
              training:
                description: What the job's framework says of it.
                type: object
                required: [framework]
                properties:
                  framework: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$"}
                  algorithm: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$"}
                  environment: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$"}
                  images: {type: boolean, description: Whether its observations are images.}
                  environments: {type: integer, minimum: 1, maximum: 1000000}
                  workers: {type: integer, minimum: 0, maximum: 1000000, description: Processes that step the environments.}
                  hidden:
                    description: The sizes of the dense layers.
                    type: array
                    maxItems: 100
                    items: {type: integer, minimum: 1, maximum: 1000000}
                  batch: {type: integer, minimum: 1, maximum: 1000000000, description: Samples in one gradient step.}
                  updatesPerStep: {type: number, minimum: 0, maximum: 1.0e+18}
                  bufferSize: {type: integer, minimum: 0, maximum: 1.0e+18, description: Transitions in the full replay buffer.}
                  framesPerStep: {type: integer, minimum: 1, maximum: 1000000}
                  threads: {type: integer, minimum: 1, maximum: 1000000}
                  usesGpu: {type: boolean}
                  totalSteps: {type: integer, minimum: 0, maximum: 1.0e+18, description: That it is to take.}
                  steps: {type: integer, minimum: 0, maximum: 1.0e+18, description: That it had taken.}
                  reward: {type: number, minimum: -1.0e+18, maximum: 1.0e+18, description: The mean over its last episodes.}
              software:
                description: The versions of its runtime and libraries, and its image.
                type: object
                additionalProperties: {type: string}
              probes:
                description: How the job fared when it shared its cores with busy processes.
                type: array
                items:
                  type: object
                  required: [name, cores, stressors, retention, cpuRetention, durationS]
                  properties:
                    name: {type: string, enum: [light, heavy]}
                    cores: {type: integer, minimum: 1, maximum: 1000000}
                    stressors: {type: integer, minimum: 1, maximum: 1000000}
                    retention: {type: number, minimum: 0, maximum: 100, description: Its rate over its rate alone.}
                    cpuRetention: {type: number, minimum: 0, maximum: 100, description: Its CPU use over its use alone.}
                    durationS: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
              machine:
                description: Where the profile was taken.
                type: object
                required: [cpus, cpuModel, memoryBytes, architecture, kernel]
                properties:
                  cpus: {type: integer, minimum: 1, maximum: 1000000}
                  cpuModel: {type: string}
                  memoryBytes: {type: integer, minimum: 0, maximum: 1.0e+18}
                  architecture: {type: string}
                  kernel: {type: string}
              measurement:
                description: How far the profile can be trusted.
                type: object
                required: [takenAt, rlschedVersion, startupS, warmupS, soloS, rateSpread, profilerCores]
                properties:
                  takenAt: {type: string}
                  rlschedVersion: {type: string}
                  startupS: {type: number, minimum: 0, maximum: 1.0e+18, description: From the start to the first step count.}
                  warmupS: {type: number, minimum: 0, maximum: 1.0e+18, description: From then until the rate held.}
                  soloS: {type: number, minimum: 0, maximum: 1.0e+18, description: The time measured without a probe.}
                  rateSpread: {type: number, minimum: 0, maximum: 1.0e+18, description: The solo slices' standard deviation over their mean.}
                  profilerCores: {type: number, minimum: 0, maximum: 1.0e+18, description: The profiler's own CPU use outside probes.}
                  warnings:
                    type: array
                    items: {type: string}
              estimation:
                description: A 90% interval for the rate of a job that never ran.
                type: object
                required: [lowStepsPerS, highStepsPerS]
                properties:
                  lowStepsPerS: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
                  highStepsPerS: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
                  extrapolated: {type: boolean}
                  warnings:
                    type: array
                    items: {type: string}
