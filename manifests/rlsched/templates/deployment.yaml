apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
spec:
  {{- /* In shadow mode there is no Lease, and a second replica would record everything twice. */}}
  replicas: {{ ternary 1 .Values.replicas .Values.shadow }}
  # kube-scheduler counts as ready once it has been started. One that ends at once must not replace a good replica.
  minReadySeconds: 15
  selector:
    matchLabels:
      {{- include "rlsched.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rlsched.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- if include "rlsched.hasWebhook" . }}
        checksum/webhook: {{ index (include "rlsched.webhookTls" . | fromJson) "tls.crt" | sha256sum }}
        {{- end }}
        kubectl.kubernetes.io/default-container: extender
    spec:
      serviceAccountName: {{ include "rlsched.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rlsched.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if .Values.shadow }}
      containers:
        - {{ include "rlsched.extender" . | indent 10 | trim }}
      {{- else }}
      # As a sidecar, the extender is ready before kube-scheduler can take the Lease, and stops after it.
      initContainers:
        - {{ include "rlsched.extender" . | indent 10 | trim }}
          restartPolicy: Always
      containers:
        - name: kube-scheduler
          {{- $cluster := include "rlsched.kubernetesRelease" . }}
          image: "{{ .Values.kubeScheduler.image.repository }}:{{ .Values.kubeScheduler.image.tag | default $cluster }}"
          command: [kube-scheduler]
          args:
            - --config=/run/rlsched/config/scheduler.yaml
            - --secure-port=0
            {{- /* The flag is deprecated, and a version that has dropped it would not start with it. */}}
            {{- $release := regexFind "^v?[0-9]+[.][0-9]+" (toString .Values.kubeScheduler.image.tag) | default $cluster }}
            {{- if semverCompare "<1.38.0-0" $release }}
            # This bounds how long a gang waits for a member that kube-scheduler has parked, and that no event wakes.
            - --pod-max-in-unschedulable-pods-duration=30s
            {{- end }}
          # This asks the extender. While that is down or stale, kube-scheduler is stopped and so gives the
          # Lease to another replica.
          livenessProbe:
            httpGet:
              path: /readyz
              {{- include "rlsched.probed" . | nindent 14 }}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.kubeScheduler.resources | nindent 12 }}
          securityContext:
            {{- include "rlsched.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /run/rlsched/config, readOnly: true}
      {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "rlsched.name" . }}}}
        {{- with .Values.modelConfigMap }}
        - {name: model, configMap: {name: {{ quote . }}, optional: true}}
        {{- end }}
        {{- with .Values.service.tokenSecret }}
        - {name: token, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.service.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if include "rlsched.hasWebhook" . }}
        - {name: webhook, secret: {secretName: {{ include "rlsched.name" . | trunc 55 | trimSuffix "-" }}-webhook}}
        {{- end }}
{{- if and (not .Values.shadow) (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rlsched.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rlsched.selector" . | nindent 6 }}
{{- end }}
