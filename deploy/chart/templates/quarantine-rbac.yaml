{{- if (.Values.quarantine).enabled }}
{{- $name := include "amdgpu-labeller.quarantineName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
{{- /* It lists the labellers' pods to see which have stopped. A Node's Events belong in the default namespace. */}}
{{- range $role := list
  (dict "kind" "ClusterRole" "resource" "nodes" "verbs" (list "list" "patch"))
  (dict "kind" "Role" "resource" "pods" "verbs" (list "list") "namespace" .Release.Namespace)
  (dict "kind" "Role" "resource" "events" "verbs" (list "create") "namespace" "default") }}
{{- $metadata := merge (dict "name" (printf "%s-%s" $name .resource) "labels" (include "amdgpu-labeller.labels" $ | fromYaml)) (pick . "namespace") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [{{ .resource }}]
    verbs: {{ toJson .verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ quote $metadata.name }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: {{ include "amdgpu-labeller.quarantineUsername" $ | quote }}
{{- end }}
{{- end }}
