apiVersion: v1
kind: Service
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "rlsched.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: {{ .Values.service.port }}}
    {{- if include "rlsched.hasWebhook" . }}
    - {name: webhook, port: {{ .Values.webhook.port }}, targetPort: {{ .Values.webhook.port }}}
    {{- end }}
