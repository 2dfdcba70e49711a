{{- if ne .Values.variant "feature-file" }}
{{- $name := include "amdgpu-labeller.fullname" . | quote }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "amdgpu-labeller.account" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [watch, patch]
  {{- /* The upgrade that disables the condition keeps the permission, so that the new pods can remove it. */}}
  {{- $running := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "amdgpu-labeller.fullname" .) }}
  {{- $containers := dig "spec" "template" "spec" "containers" (list dict) $running }}
  {{- $wasOn := has "--condition" ((first $containers).args | default list) }}
  {{- $wasConfined := and $wasOn (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" "" (printf "%s-status" (include "amdgpu-labeller.fullname" .))) }}
  {{- if or (.Values.nodeCondition).enabled (and $wasConfined .Values.policy.enabled) }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  # The same username as in the policy, so an account that no longer matches the policy has no permissions.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: {{ include "amdgpu-labeller.username" . | quote }}
{{- end }}
