{{- if ne 3 (list (int .Values.service.port) (int .Values.extenderPort) (int .Values.webhook.port) | uniq | len) }}
{{- fail "service.port, extenderPort and webhook.port must differ" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
  {{- if not .Values.shadow }}
  # As `rlsched scheduler-config` prints it, but for the Lease's namespace.
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200, burst: 400}
    leaderElection:
      leaderElect: true
      resourceName: rlsched
      resourceNamespace: {{ .Release.Namespace | quote }}
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: rlsched
    extenders:
      - urlPrefix: http://127.0.0.1:{{ .Values.extenderPort }}/extender
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        preemptVerb: preempt
        weight: 1
        httpTimeout: 420s
        nodeCacheCapable: true
        ignorable: false
  {{- end }}
