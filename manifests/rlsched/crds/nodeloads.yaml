apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeloads.rlsched.io
spec:
  group: rlsched.io
  scope: Cluster
  names: {kind: NodeLoad, listKind: NodeLoadList, plural: nodeloads, singular: nodeload}
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Cores, type: number, jsonPath: .spec.cpuCores}
    - {name: Observed, type: date, jsonPath: .spec.observedAt}
    schema:
      openAPIV3Schema:
        description: What was last seen in use on the node of the same name.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [observedAt, cpuCores]
            properties:
              observedAt:
                description: The reading expires a few minutes after this.
                type: string
                format: date-time
              cpuCores:
                description: In use on the whole node, within pods and outside them.
                type: number
                minimum: 0
              otherGpuMemoryBytes:
                description: In use outside any pod, on the GPU where that is most.
                type: integer
                minimum: 0
              pods:
                type: array
                maxItems: 1000
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [uid]
                items:
                  type: object
                  required: [uid]
                  properties:
                    uid: {type: string, maxLength: 64}
                    cpuCores: {type: number, minimum: 0}
                    gpuMemoryBytes:
                      description: On the GPU where the pod uses most.
                      type: integer
                      minimum: 0
