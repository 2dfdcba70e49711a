{{/*
Template names share a namespace with a parent chart, so each is prefixed with this chart's name.
`helm upgrade --reuse-values` hides new defaults, so a value that is absent must act as its default.
*/}}

{{/* An alias replaces the chart name, and may contain characters that are invalid in an object name. */}}
{{- define "amdgpu-labeller.name" -}}
{{- .Values.nameOverride | default .Chart.Name | lower | replace "_" "-" -}}
{{- end -}}

{{- define "amdgpu-labeller.fullname" -}}
{{- $name := include "amdgpu-labeller.name" . -}}
{{- $fullname := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $fullname | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "amdgpu-labeller.account" -}}
{{- (.Values.serviceAccount).name | default (include "amdgpu-labeller.fullname" .) -}}
{{- end -}}

{{/* The RBAC binding and the policies share this username, so no tool can rename it in only one of them. */}}
{{- define "amdgpu-labeller.username" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "amdgpu-labeller.account" . }}
{{- end -}}

{{- define "amdgpu-labeller.labels" -}}
app.kubernetes.io/name: {{ include "amdgpu-labeller.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "amdgpu-labeller.quarantineName" -}}
{{ include "amdgpu-labeller.fullname" . | trunc 52 | trimSuffix "-" }}-quarantine
{{- end -}}

{{- define "amdgpu-labeller.quarantineUsername" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "amdgpu-labeller.quarantineName" . }}
{{- end -}}

{{/* The DaemonSet's selector must not match the quarantine's pod. */}}
{{- define "amdgpu-labeller.quarantineLabels" -}}
app.kubernetes.io/name: {{ include "amdgpu-labeller.quarantineName" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}
