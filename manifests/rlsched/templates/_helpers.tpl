{{- define "rlsched.name" -}}
{{- ternary .Release.Name (printf "%s-rlsched" .Release.Name) (contains "rlsched" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rlsched.selector" -}}
app.kubernetes.io/name: rlsched
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rlsched.agentSelector" -}}
app.kubernetes.io/name: rlsched-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rlsched.labels" -}}
{{ include "rlsched.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "rlsched.metadata" -}}
name: {{ include "rlsched.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "rlsched.labels" . | nindent 2 }}
{{- end }}

{{- /* The upstream release of the cluster's version, which may lack a patch number or have a vendor's suffix. */}}
{{- define "rlsched.kubernetesRelease" -}}
{{- $version := semver (trimSuffix "+" .Capabilities.KubeVersion.Version) }}
{{- $candidate := regexFind "^-(alpha|beta|rc)[.][0-9]+" (print "-" $version.Prerelease) }}
{{- printf "v%d.%d.%d%s" $version.Major $version.Minor $version.Patch $candidate }}
{{- end }}

{{- define "rlsched.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "rlsched.probed" -}}
port: {{ .Values.service.port }}
scheme: {{ if .Values.service.tlsSecret }}HTTPS{{ else }}HTTP{{ end }}
{{- end }}

{{- define "rlsched.hasWebhook" -}}
{{- if and .Values.webhook.enabled (not .Values.shadow) }}true{{ end }}
{{- end }}

{{- /* The webhook's certificate: the one that is installed, or else a new one, the same in all templates. */}}
{{- define "rlsched.webhookTls" -}}
{{- if not (hasKey .Release "webhookTls") }}
{{- $name := include "rlsched.name" . }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace (printf "%s-webhook" ($name | trunc 55 | trimSuffix "-"))).data }}
{{- if not $tls }}
{{- $authority := genCA "rlsched" 36500 }}
{{- $own := genSignedCert "rlsched" nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 36500 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- $_ := set .Release "webhookTls" $tls }}
{{- end }}
{{- toJson .Release.webhookTls }}
{{- end }}

{{- define "rlsched.extender" -}}
name: extender
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [rlsched, serve]
args:
  - {{ printf "--host=%s" .Values.service.listenAddress | quote }}
  - --port={{ .Values.service.port }}
  - --settings=/run/rlsched/config/settings.yaml
  {{- if .Values.shadow }}
  - --shadow
  {{- else }}
  - --extender-port={{ .Values.extenderPort }}
  - --lease={{ .Release.Namespace }}/rlsched
  {{- end }}
  {{- if .Values.modelConfigMap }}
  - --model=/run/rlsched/model/model.ubj
  {{- end }}
  {{- if .Values.service.tokenSecret }}
  - --token-file=/run/rlsched/token/token
  {{- end }}
  {{- if .Values.service.tlsSecret }}
  - --tls-cert=/run/rlsched/tls/tls.crt
  - --tls-key=/run/rlsched/tls/tls.key
  {{- end }}
  {{- if include "rlsched.hasWebhook" . }}
  - --webhook-port={{ .Values.webhook.port }}
  - --webhook-tls=/run/rlsched/webhook
  {{- end }}
ports:
  - {name: http, containerPort: {{ .Values.service.port }}}
  {{- if include "rlsched.hasWebhook" . }}
  - {name: webhook, containerPort: {{ .Values.webhook.port }}}
  {{- end }}
# It listens once it has listed the cluster.
startupProbe:
  httpGet:
    path: /readyz
    {{- include "rlsched.probed" . | nindent 4 }}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet:
    path: /readyz
    {{- include "rlsched.probed" . | nindent 4 }}
  timeoutSeconds: 5
# A stalled replica has given up the Lease long before this ends it, and a new one must list the cluster again.
livenessProbe:
  httpGet:
    path: /healthz
    {{- include "rlsched.probed" . | nindent 4 }}
  timeoutSeconds: 5
  failureThreshold: 12
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- include "rlsched.confined" . | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /run/rlsched/config, readOnly: true}
  {{- if .Values.modelConfigMap }}
  - {name: model, mountPath: /run/rlsched/model, readOnly: true}
  {{- end }}
  {{- if .Values.service.tokenSecret }}
  - {name: token, mountPath: /run/rlsched/token, readOnly: true}
  {{- end }}
  {{- if .Values.service.tlsSecret }}
  - {name: tls, mountPath: /run/rlsched/tls, readOnly: true}
  {{- end }}
  {{- if include "rlsched.hasWebhook" . }}
  - {name: webhook, mountPath: /run/rlsched/webhook, readOnly: true}
  {{- end }}
{{- end }}
