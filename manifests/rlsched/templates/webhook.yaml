{{- if include "rlsched.hasWebhook" . }}
{{- $name := include "rlsched.name" . }}
{{- $tls := include "rlsched.webhookTls" . | fromJson }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name | trunc 55 | trimSuffix "-" }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rlsched.labels" . | nindent 4 }}
data: {{ toJson $tls }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "rlsched.labels" . | nindent 4 }}
webhooks:
  {{- /* The first takes a managed namespace's pods, and the second those that are labelled elsewhere. */}}
  {{- range $by := list "namespaces" "pods" }}
  - name: managed-{{ $by }}.rlsched.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # While rlsched is down, pods are made unchanged.
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      caBundle: {{ index $tls "ca.crt" }}
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, path: /admit, port: {{ $.Values.webhook.port }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: rlsched.io/managed, operator: {{ ternary "In" "NotIn" (eq $by "namespaces") }}, values: ["true"]}
        # Its own pods must never wait for it.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ $.Release.Namespace | quote }}]}
    objectSelector:
      matchExpressions:
        {{- if eq $by "namespaces" }}
        - {key: rlsched.io/managed, operator: NotIn, values: ["false"]}
        {{- else }}
        - {key: rlsched.io/managed, operator: In, values: ["true"]}
        {{- end }}
  {{- end }}
{{- end }}
