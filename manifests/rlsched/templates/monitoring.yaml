{{- define "rlsched.monitored" -}}
{{ include "rlsched.metadata" . }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rlsched.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rlsched.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- if .Values.service.tlsSecret }}
      scheme: https
      tlsConfig: {{ toJson .Values.monitoring.tlsConfig }}
      {{- end }}
{{- end }}

{{- if and .Values.monitoring.serviceMonitor .Values.agent.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "rlsched.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rlsched.agentSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true  # `namespace` and `pod` name the pod that was measured, and not the agent
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rlsched.monitored" . | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "$job" (include "rlsched.name" .) | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rlsched.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rlsched.labels" . | nindent 4 }}
    {{- merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  rlsched.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
