{{- $name := include "rlsched.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
---
# What the extender itself needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "rlsched.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [rlsched.io], resources: [jobprofiles, nodeloads, observationlogs, correctionlogs, adoptedmodels], verbs: [list, watch]}
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To see whether a pod would come back after an eviction, and where its volumes let it go.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [get]}
  {{- if not .Values.shadow }}
  # To bind a pod, and to say why it waits or wake it.
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # To keep what was learnt of each type of node.
  - {apiGroups: [rlsched.io], resources: [correctionlogs], verbs: [get, create, update]}
  # To keep automatic profiles.
  - {apiGroups: [rlsched.io], resources: [jobprofiles], verbs: [create, update, delete]}
  # To preempt, to move a pod that crawls, and to undo a gang that did not start whole.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # To release the claims of a gang that did not start.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "rlsched.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- if not .Values.shadow }}
{{- range $role := list "kube-scheduler" "volume-scheduler" }}
---
# What kube-scheduler needs grows with each version of Kubernetes, and the cluster's own roles grow with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "rlsched.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ $role }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rlsched], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
