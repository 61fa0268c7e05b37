# Generated from the types in common/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobprofiles.rlsched.io
spec:
  group: rlsched.io
  scope: Namespaced
  names:
    kind: JobProfile
    listKind: JobProfileList
    plural: jobprofiles
    singular: jobprofile
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Steps/s
      type: number
      jsonPath: .spec.stepsPerS
    - name: Cores
      type: number
      jsonPath: .spec.cpu.cores
    - name: Threads
      type: integer
      jsonPath: .spec.threads.busy
    - name: Basis
      type: string
      jsonPath: .spec.basis
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A JobProfile says what one job needs and does when alone, and
          how it reacts to pressure. `rlsched profile` writes it.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The spec holds everything that was measured or estimated
              of the job.
            required:
            - cpu
            - threads
            - memory
            - machine
            type: object
            x-kubernetes-validations:
            - message: a measured profile needs `measurement`, and an estimated one
                `estimation`
              rule: 'self.basis == ''measured'' ? has(self.measurement) : has(self.estimation)'
            properties:
              basis:
                default: measured
                description: Whether the job was seen alone, or its figures were estimated.
                enum:
                - measured
                - estimated
                type: string
              stepsPerS:
                description: The rate alone, after the warm-up. Absent if the job's
                  progress could not be read.
                exclusiveMinimum: true
                maximum: 1.0e+18
                minimum: 0
                type: number
              cpu:
                description: This is the CPU use of the job's whole process tree,
                  when it runs alone.
                required:
                - cores
                - queueWaitCores
                type: object
                properties:
                  cores:
                    description: CPU seconds used in each second.
                    maximum: 1000000.0
                    minimum: 0
                    type: number
                  queueWaitCores:
                    description: The mean number of threads waiting for a CPU.
                    maximum: 1000000.0
                    minimum: 0
                    type: number
                  voluntarySwitchesPerS:
                    description: How often a thread gave up its CPU to wait.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  involuntarySwitchesPerS:
                    description: How often a thread was preempted.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
              threads:
                description: This says how the job spreads its work over threads and
                  processes.
                required:
                - busy
                - largestPool
                - busyProcesses
                type: object
                properties:
                  busy:
                    description: Threads that ran at least a twentieth as long as
                      the busiest.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  largestPool:
                    description: The most busy threads in one process.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  busyProcesses:
                    description: Processes that have a busy thread.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  followHost:
                    description: Whether the pool grows with the host's core count.
                      Absent if unknown.
                    type: boolean
                  oneForEach:
                    description: What a pool that follows the host has a thread for.
                      If absent, each core.
                    enum:
                    - core
                    - hardware-thread
                    type: string
                  ignoreVariables:
                    description: Whether such a pool ignores OMP_NUM_THREADS, and
                      follows only the number of CPUs.
                    type: boolean
                  environment:
                    additionalProperties:
                      type: string
                    description: The variables that govern threads, as they were set.
                    type: object
              memory:
                description: This is the job's proportional set size, summed over
                  its process tree.
                required:
                - peakBytes
                type: object
                properties:
                  peakBytes:
                    description: The most that was seen.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  growthBytesPerS:
                    description: How fast it was growing.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  projectedPeakBytes:
                    description: The peak once its replay buffer is full.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
              io:
                description: This is the job's traffic to and from storage.
                required:
                - readBytesPerS
                - writeBytesPerS
                type: object
                properties:
                  readBytesPerS:
                    description: From storage.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  writeBytesPerS:
                    description: To storage.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
              gpu:
                description: This describes the NVIDIA GPU that the job used. It is
                  absent if the job used none.
                required:
                - model
                - memoryBytes
                type: object
                properties:
                  model:
                    description: The GPU's product name.
                    type: string
                  memoryBytes:
                    description: The GPU memory that the job needs.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  reservedShare:
                    description: The share of any GPU's memory that it takes at its
                      start, as JAX does.
                    maximum: 1
                    minimum: 0
                    type: number
                  utilisation:
                    description: The share of the time in which it ran a kernel.
                    maximum: 1
                    minimum: 0
                    type: number
                  selfRetention:
                    description: Its rate beside a copy of itself over its rate alone.
                    maximum: 100
                    minimum: 0
                    type: number
                  batch:
                    description: Samples in one gradient step.
                    maximum: 1000000
                    minimum: 1
                    type: integer
              traffic:
                description: This is what the role exchanges with all its peers in
                  a gang, at full speed.
                required:
                - rolloutBytesPerS
                - weightBytesPerS
                type: object
                properties:
                  rolloutBytesPerS:
                    description: From actors to learners.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  weightBytesPerS:
                    description: From learners to actors.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  sameWeights:
                    description: Whether the weights' bytes are those of one copy,
                      which every actor gets.
                    type: boolean
                  pacing:
                    description: With `overlap`, actors work on while data is on its
                      way. With `turns`, they and the learner never work at once.
                    enum:
                    - overlap
                    - turns
                    type: string
              chain:
                description: What the job's actors or its learner counted on rlsched.chain.
                type: array
                items:
                  description: This holds the counters of one role. Rates are sums
                    over its members, and shares are means.
                  required:
                  - role
                  - members
                  - rolloutsPerS
                  - rolloutBytesPerS
                  - weightBytesPerS
                  - rolloutWaitShare
                  - weightWaitShare
                  type: object
                  properties:
                    role:
                      description: Whose counters these are.
                      enum:
                      - learner
                      - actor
                      type: string
                    members:
                      description: How many had this role.
                      maximum: 1000000
                      minimum: 1
                      type: integer
                    rolloutsPerS:
                      description: Rollouts that actors sent, or that a learner received.
                      maximum: 1.0e+18
                      minimum: 0
                      type: number
                    rolloutBytesPerS:
                      description: From actors to learners.
                      maximum: 1.0e+18
                      minimum: 0
                      type: number
                    weightBytesPerS:
                      description: From learners to actors.
                      maximum: 1.0e+18
                      minimum: 0
                      type: number
                    rolloutWaitShare:
                      description: 'The share of the time spent waiting: a learner
                        for rollouts, an actor for room in its queue.'
                      maximum: 1
                      minimum: 0
                      type: number
                    weightWaitShare:
                      description: The share of the time spent waiting on weights.
                      maximum: 1
                      minimum: 0
                      type: number
              training:
                description: This is what the job's framework says of it. Whatever
                  the framework does not say is absent.
                required:
                - framework
                type: object
                properties:
                  framework:
                    description: The RL framework.
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$
                    type: string
                  algorithm:
                    description: The RL algorithm.
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$
                    type: string
                  environment:
                    description: The name of the environment that it trains in.
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$
                    type: string
                  images:
                    description: Whether its observations are images.
                    type: boolean
                  environments:
                    description: How many copies of the environment it steps.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  workers:
                    description: Processes that step the environments.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  hidden:
                    description: The sizes of the dense layers.
                    maxItems: 100
                    type: array
                    items:
                      maximum: 1000000
                      minimum: 1
                      type: integer
                  batch:
                    description: Samples in one gradient step.
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                  updatesPerStep:
                    description: Gradient steps for each environment step.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  bufferSize:
                    description: Transitions in the full replay buffer.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  framesPerStep:
                    description: Frames that the framework counts for each step.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  threads:
                    description: The thread count that the framework is set to use.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  usesGpu:
                    description: Whether it trains on a GPU.
                    type: boolean
                  totalSteps:
                    description: The steps that it is to take.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  steps:
                    description: The steps that it had taken.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  reward:
                    description: The mean over its last episodes.
                    maximum: 1.0e+18
                    minimum: -1.0e+18
                    type: number
              software:
                additionalProperties:
                  type: string
                description: The versions of its runtime and libraries, and its image.
                type: object
              probes:
                description: How the job fared when it shared its cores with busy
                  processes.
                type: array
                items:
                  description: A probe records how the job fared when it shared `cores`
                    cores with `stressors` busy processes.
                  required:
                  - name
                  - cores
                  - stressors
                  - retention
                  - cpuRetention
                  - durationS
                  type: object
                  properties:
                    name:
                      description: How hard the probe pressed.
                      enum:
                      - light
                      - heavy
                      type: string
                    cores:
                      description: The cores that were shared.
                      maximum: 1000000
                      minimum: 1
                      type: integer
                    stressors:
                      description: The busy processes that ran beside the job.
                      maximum: 1000000
                      minimum: 1
                      type: integer
                    retention:
                      description: Its rate over its rate alone.
                      maximum: 100
                      minimum: 0
                      type: number
                    cpuRetention:
                      description: Its CPU use over its use alone.
                      maximum: 100
                      minimum: 0
                      type: number
                    durationS:
                      description: The time measured under this probe.
                      exclusiveMinimum: true
                      maximum: 1.0e+18
                      minimum: 0
                      type: number
              machine:
                description: This describes the machine where the profile was taken.
                required:
                - cpus
                - cpuModel
                - memoryBytes
                - architecture
                - kernel
                type: object
                properties:
                  cpus:
                    description: The CPUs that the job was allowed to run on.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  cores:
                    description: The physical cores that those CPUs are on.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  cpuModel:
                    description: The name of its processor.
                    type: string
                  memoryBytes:
                    description: The size of its memory.
                    maximum: 1000000000000000000
                    minimum: 0
                    type: integer
                  architecture:
                    description: Its instruction set, such as x86_64.
                    type: string
                  kernel:
                    description: Its kernel's release.
                    type: string
              measurement:
                description: This says how a profile was measured, and so how far
                  it can be trusted.
                required:
                - takenAt
                - rlschedVersion
                - startupS
                - warmupS
                - soloS
                - rateSpread
                - profilerCores
                type: object
                properties:
                  takenAt:
                    description: When it was measured.
                    type: string
                  rlschedVersion:
                    description: The version that measured it.
                    type: string
                  startupS:
                    description: From the start to the first step count.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  warmupS:
                    description: From the first step count until the rate held.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  soloS:
                    description: The time measured without a probe.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  rateSpread:
                    description: The solo slices' standard deviation over their mean.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  profilerCores:
                    description: The profiler's own CPU use outside probes.
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  warnings:
                    description: What to know before relying on the figures.
                    type: array
                    items:
                      type: string
              estimation:
                description: This gives a 90% interval for the rate of a job that
                  never ran, or never ran alone.
                type: object
                properties:
                  lowStepsPerS:
                    description: The interval's lower end.
                    exclusiveMinimum: true
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  highStepsPerS:
                    description: The interval's upper end.
                    exclusiveMinimum: true
                    maximum: 1.0e+18
                    minimum: 0
                    type: number
                  extrapolated:
                    description: Whether its settings lie beyond those that were measured.
                    type: boolean
                  warnings:
                    description: What to know before relying on the figures.
                    type: array
                    items:
                      type: string
