# Generated from the types in common/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeloads.rlsched.io
spec:
  group: rlsched.io
  scope: Cluster
  names:
    kind: NodeLoad
    listKind: NodeLoadList
    plural: nodeloads
    singular: nodeload
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Cores
      type: number
      jsonPath: .spec.cpuCores
    - name: Observed
      type: date
      jsonPath: .spec.observedAt
    schema:
      openAPIV3Schema:
        description: A NodeLoad says what was last seen in use on the node of the
          same name.
        required:
        - spec
        type: object
        properties:
          spec:
            description: The spec holds one reading of the node's CPU and GPU memory
              use.
            required:
            - observedAt
            - cpuCores
            type: object
            properties:
              observedAt:
                description: When the reading was taken. It expires a few minutes
                  after this.
                format: date-time
                type: string
              cpuCores:
                description: Cores in use on the whole node, within pods and outside
                  them.
                minimum: 0
                type: number
              pods:
                description: What each pod was using.
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - uid
                x-kubernetes-list-type: map
                items:
                  description: This is what one pod was using.
                  required:
                  - uid
                  type: object
                  properties:
                    uid:
                      description: The pod's UID.
                      maxLength: 64
                      type: string
                    cpuCores:
                      description: CPU seconds used in each second.
                      minimum: 0
                      type: number
                    gpuMemoryBytes:
                      description: Memory in use on the GPU where the pod uses most.
                      minimum: 0
                      type: integer
                    gpuNumaNode:
                      description: The NUMA node of the GPUs that the pod uses, if
                        they are all on one.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    lately:
                      description: This says how a pod has fared in the agent's last
                        six readings.
                      required:
                      - cpuCores
                      type: object
                      properties:
                        cpuCores:
                          description: The cores that it used.
                          maximum: 1000000.0
                          minimum: 0
                          type: number
                        stepsPerS:
                          description: The rate that its log shows.
                          maximum: 1.0e+18
                          minimum: 0
                          type: number
                        isFromBar:
                          description: Whether that is the rate of a progress bar.
                          type: boolean
                        gpuUtilisation:
                          description: The share of the time in which it ran a kernel.
                          maximum: 1
                          minimum: 0
                          type: number
                        isStarved:
                          description: Whether it wanted more CPU or GPU time than
                            it got.
                          type: boolean
                        starvedBy:
                          description: The UID of the pod that was most in its way.
                            Absent if that was no pod.
                          maxLength: 64
                          type: string
                    alone:
                      description: This is what a pod has shown of how it runs alone.
                        The service makes a JobProfile of it.
                      required:
                      - isQuiet
                      - durationS
                      - usedCores
                      - wantedCores
                      - peakMemoryBytes
                      type: object
                      properties:
                        isQuiet:
                          description: Whether no neighbour was in its way while this
                            was measured.
                          type: boolean
                        isBrief:
                          description: It comes from a first look of a few seconds.
                          type: boolean
                        durationS:
                          description: How long it was measured.
                          maximum: 1.0e+18
                          minimum: 0
                          type: number
                        usedCores:
                          description: The cores that it used.
                          maximum: 1000000.0
                          minimum: 0
                          type: number
                        wantedCores:
                          description: The cores that it would have used alone.
                          maximum: 1000000.0
                          minimum: 0
                          type: number
                        stepsPerS:
                          description: The rate that its log shows.
                          maximum: 1.0e+18
                          minimum: 0
                          type: number
                        isFromBar:
                          description: Whether that is the rate of a progress bar.
                          type: boolean
                        startupS:
                          description: From its start to the first step count that
                            was read.
                          maximum: 1.0e+18
                          minimum: 0
                          type: number
                        peakMemoryBytes:
                          description: The most that it has held, without cached files.
                          maximum: 1000000000000000000
                          minimum: 0
                          type: integer
                        projectedMemoryBytes:
                          description: What it will hold if it keeps growing. Absent
                            while that is unknown.
                          maximum: 1000000000000000000
                          minimum: 0
                          type: integer
                        gpuMemoryBytes:
                          description: The most that it has held on one GPU.
                          maximum: 1000000000000000000
                          minimum: 0
                          type: integer
                        gpuUtilisation:
                          description: The share of the time in which it ran a kernel.
                          maximum: 1
                          minimum: 0
                          type: number
                        imageDigest:
                          description: The end of its image's digest.
                          maxLength: 64
                          type: string
              otherGpuMemoryBytes:
                description: Memory in use outside any pod, on the GPU where that
                  is most.
                minimum: 0
                type: integer
              topology:
                description: It is remembered when the reading expires.
                required:
                - cpuModel
                - threads
                type: object
                properties:
                  cpuModel:
                    description: The name of its processor.
                    maxLength: 256
                    type: string
                  threads:
                    description: Its hardware threads, which Kubernetes calls CPUs.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  cores:
                    description: The physical cores. Absent if the kernel does not
                      say.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  sockets:
                    description: The sockets that those are in.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  numaNodes:
                    description: The NUMA nodes that have CPUs.
                    maximum: 1000000
                    minimum: 1
                    type: integer
              cgroupVersion:
                description: That of the node's cgroups.
                maximum: 2
                minimum: 1
                type: integer
              cpuManagerPolicy:
                description: The kubelet's policy, as far as the pods' CPU sets show
                  it.
                maxLength: 64
                type: string
              gpus:
                description: The node's cards. They are remembered when the reading
                  expires.
                maxItems: 256
                type: array
                items:
                  description: This is one physical NVIDIA GPU. Without NVML, only
                    its NUMA node can be read.
                  type: object
                  properties:
                    model:
                      description: The product name.
                      maxLength: 256
                      type: string
                    memoryBytes:
                      description: All of its memory.
                      minimum: 0
                      type: integer
                    numaNode:
                      description: The NUMA node that it is attached to.
                      maximum: 65535
                      minimum: 0
                      type: integer
                    mig:
                      description: Whether it is divided by MIG.
                      type: boolean
                    migSliceBytes:
                      description: The memory of each of its MIG slices.
                      maxItems: 64
                      type: array
                      items:
                        minimum: 0
                        type: integer
              topologyManagerPolicy:
                description: The kubelet's policy. It is asked for only if the cards
                  are on several NUMA nodes.
                maxLength: 64
                type: string
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
