apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: observationlogs.rlsched.io
spec:
  group: rlsched.io
  scope: Cluster
  names: {kind: ObservationLog, listKind: ObservationLogList, plural: observationlogs, singular: observationlog}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: How fast jobs ran on the node of the same name, and beside whom. `rlsched train` learns from it.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [cpus, cpuModel]
            properties:
              cpus: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
              cpuModel: {type: string, maxLength: 256}
              observations:
                description: The oldest first. In each, no pod of note came or went.
                type: array
                maxItems: 100
                items:
                  type: object
                  required: [takenAt, durationS, members]
                  properties:
                    takenAt: {type: string, maxLength: 32, description: When it ended.}
                    durationS: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
                    members:
                      description: The pods that used CPU time, and last all else that did.
                      type: array
                      maxItems: 250
                      items:
                        type: object
                        required: [requestCores, cpuCores]
                        properties:
                          profile: {type: string, maxLength: 317, description: NAMESPACE/NAME of its JobProfile.}
                          requestCores: {type: number, minimum: 0, maximum: 1000000}
                          limitCores: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1.0e+18}
                          threads: {type: integer, minimum: 1, maximum: 1000000, description: As its environment sets them.}
                          cpuCores: {type: number, minimum: 0, maximum: 1000000, description: What it used.}
                          stepsPerS: {type: number, minimum: 0, maximum: 1.0e+18}
                          predictedRetention: {type: number, minimum: 0, maximum: 100, description: When it was bound.}
