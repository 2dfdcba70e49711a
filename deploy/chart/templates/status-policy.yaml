{{- /* Installed even with the condition disabled, so that it is active before running pods get the permission. */}}
{{- if and .Values.policy.enabled (ne .Values.variant "feature-file") }}
{{- $name := printf "%s-status" (include "amdgpu-labeller.fullname" .) }}
{{- $type := "AMDGPUHealthy" }}
# Write access to nodes/status can also change any Node's labels, and the policy on nodes doesn't match it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "amdgpu-labeller.policyMetadata" (dict "chart" . "name" $name) }}
spec:
  {{- include "amdgpu-labeller.policyHead" (dict "username" (include "amdgpu-labeller.username" .) "resource" "nodes/status") | nindent 2 }}
  variables:
    - name: status
      expression: dyn(object).?status.orValue({})
    - name: oldStatus
      expression: dyn(oldObject).?status.orValue({})
    - name: ownConditions
      expression: variables.status.?conditions.orValue([]).filter(condition, condition.type == '{{ $type }}')
    {{- $isOurs := printf "key == 'k:{\"type\":\"%s\"}'" $type }}
    {{- include "amdgpu-labeller.entryVariables" (dict "top" "f:status" "parts" "['f:conditions']" "isOurs" $isOurs) | nindent 4 }}
  validations:
    {{- include "amdgpu-labeller.ownNodeOnly" . | nindent 4 }}
    - message: the labeller may change no condition but {{ $type }}
      expression: |-
        variables.status.?conditions.orValue([]).filter(condition, condition.type != '{{ $type }}')
        == variables.oldStatus.?conditions.orValue([]).filter(condition, condition.type != '{{ $type }}')
    - message: the labeller may keep one {{ $type }} condition, of at most 4096 bytes of text
      expression: |-
        variables.ownConditions.size() <= 1 && variables.ownConditions.all(condition,
          bytes(condition.?status.orValue('') + condition.?reason.orValue('') + condition.?message.orValue('')).size() <= 4096)
    # These two compare key by key, which covers the fields of later releases.
    - message: the labeller may change nothing in a Node's status but its condition
      expression: |-
        [variables.status, variables.oldStatus].all(status, status.all(key,
          key == 'conditions' || variables.status[?key] == variables.oldStatus[?key]))
    - message: the labeller may change no metadata through a Node's status
      expression: |-
        [dyn(object.metadata), dyn(oldObject.metadata)].all(metadata, metadata.all(key,
          key == 'managedFields' || dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]))
    {{- include "amdgpu-labeller.ownEntriesOnly" . | nindent 4 }}
---
{{ include "amdgpu-labeller.policyBinding" (dict "chart" . "name" $name) }}
{{- end }}
