# Generated from the types in common/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: observationlogs.rlsched.io
spec:
  group: rlsched.io
  scope: Cluster
  names:
    kind: ObservationLog
    listKind: ObservationLogList
    plural: observationlogs
    singular: observationlog
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: An ObservationLog says how fast jobs ran on the node of the same
          name, and beside whom. `rlsched train` learns from it.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          spec:
            description: The spec holds the node's hardware, and the latest observations
              that were made on it.
            required:
            - cpus
            - cpuModel
            type: object
            properties:
              cpus:
                description: The node's CPU count, as Kubernetes gives it.
                exclusiveMinimum: true
                maximum: 1.0e+18
                minimum: 0
                type: number
              cpuModel:
                description: The name of the node's processor.
                maxLength: 256
                type: string
              threadsPerCore:
                description: Hardware threads for each core.
                maximum: 1024
                minimum: 1
                type: number
              cgroupVersion:
                description: That of the node's cgroups.
                maximum: 2
                minimum: 1
                type: integer
              gpuModel:
                description: The name of the node's GPUs.
                maxLength: 256
                type: string
              observations:
                description: The oldest first. In each, no pod of note came or went.
                maxItems: 100
                type: array
                items:
                  description: An observation covers a stretch of time in which no
                    pod of note came or went.
                  required:
                  - takenAt
                  - durationS
                  - members
                  type: object
                  properties:
                    takenAt:
                      description: When it ended.
                      maxLength: 32
                      type: string
                    durationS:
                      description: How long it lasted.
                      exclusiveMinimum: true
                      maximum: 1.0e+18
                      minimum: 0
                      type: number
                    members:
                      description: The pods that used CPU time, and last all else
                        that did.
                      maxItems: 250
                      type: array
                      items:
                        description: A member is one pod or, with no profile and no
                          request, everything else that ran on the node.
                        required:
                        - requestCores
                        - cpuCores
                        type: object
                        properties:
                          profile:
                            description: NAMESPACE/NAME of its JobProfile.
                            maxLength: 317
                            type: string
                          uid:
                            description: The beginning of its UID, if it has a profile.
                            maxLength: 64
                            type: string
                          requestCores:
                            description: Its CPU request.
                            maximum: 1000000.0
                            minimum: 0
                            type: number
                          limitCores:
                            description: Its CPU limit. Absent if it has none.
                            exclusiveMinimum: true
                            maximum: 1.0e+18
                            minimum: 0
                            type: number
                          threads:
                            description: Its thread count, as its environment sets
                              it.
                            maximum: 1000000
                            minimum: 1
                            type: integer
                          exclusiveCpus:
                            description: The CPUs that it had to itself.
                            maximum: 1000000
                            minimum: 1
                            type: integer
                          gpu:
                            description: The index of the one GPU that it used.
                            maximum: 65535
                            minimum: 0
                            type: integer
                          cpuCores:
                            description: The cores that it used.
                            maximum: 1000000.0
                            minimum: 0
                            type: number
                          stepsPerS:
                            description: The rate at which it ran. Absent if unknown.
                            maximum: 1.0e+18
                            minimum: 0
                            type: number
                          isFromBar:
                            description: Whether that is the rate of a progress bar.
                            type: boolean
                          predictedRetention:
                            description: The retention predicted when it was bound.
                            maximum: 100
                            minimum: 0
                            type: number
          kind:
            type: string
          metadata:
            type: object
