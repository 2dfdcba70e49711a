{{- if (.Values.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" (include "amdgpu-labeller.fullname" .) | quote }}
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- merge (include "amdgpu-labeller.labels" . | fromYaml) (.Values.dashboard.labels | default (dict "grafana_dashboard" "1")) | toYaml | nindent 4 }}
data:
  amdgpu-labeller.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
