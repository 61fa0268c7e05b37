apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: adoptedmodels.rlsched.io
spec:
  group: rlsched.io
  scope: Cluster
  names: {kind: AdoptedModel, listKind: AdoptedModelList, plural: adoptedmodels, singular: adoptedmodel}
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Reason, type: string, jsonPath: .spec.reason}
    schema:
      openAPIV3Schema:
        description: The model that every replica uses. `rlsched train --adopt` writes it; delete it to go back.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - {rule: "self.metadata.name == 'rlsched'", message: the only name for it is rlsched}
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [data]
            properties:
              data: {type: string, maxLength: 1000000, description: "A model file, compressed with zlib, in base64."}
              reason: {type: string, maxLength: 1000, description: How it did against the model that it replaced.}
