{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "amdgpu-labeller.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "amdgpu-labeller.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    {{- if (.Values.quarantine).enabled }}
    matchLabels: {{- omit (include "amdgpu-labeller.labels" . | fromYaml) "app.kubernetes.io/name" | toYaml | nindent 6 }}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: {{ list (include "amdgpu-labeller.name" .) (include "amdgpu-labeller.quarantineName" .) | toJson }}
    {{- else }}
    matchLabels: {{- include "amdgpu-labeller.labels" . | nindent 6 }}
    {{- end }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
