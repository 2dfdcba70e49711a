{{- if (.Values.quarantine).enabled }}
{{- $name := include "amdgpu-labeller.quarantineName" . }}
{{- $isOwnTaint := "taint.key == 'amd.com/gpu-unhealthy' && taint.effect == 'NoSchedule'" }}
# RBAC can't restrict a patch to one taint. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "amdgpu-labeller.policyMetadata" (dict "chart" . "name" $name) }}
spec:
  {{- include "amdgpu-labeller.policyHead" (dict "username" (include "amdgpu-labeller.quarantineUsername" .) "resource" "nodes") | nindent 2 }}
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: oldSpec
      expression: dyn(oldObject).?spec.orValue({})
    {{- include "amdgpu-labeller.entryVariables" (dict "top" "f:spec" "parts" "['f:taints']" "isOurs" "false") | nindent 4 }}
  validations:
    - message: the quarantine may change no taint but amd.com/gpu-unhealthy with the effect NoSchedule
      expression: |-
        variables.spec.?taints.orValue([]).filter(taint, !({{ $isOwnTaint }}))
        == variables.oldSpec.?taints.orValue([]).filter(taint, !({{ $isOwnTaint }}))
    # These two compare key by key, which covers the fields of later releases.
    - message: the quarantine may change nothing in a Node's spec but its taint
      expression: |-
        [variables.spec, variables.oldSpec].all(spec, spec.all(key,
          key == 'taints' || variables.spec[?key] == variables.oldSpec[?key]))
    - message: the quarantine may change no metadata
      expression: |-
        [dyn(object.metadata), dyn(oldObject.metadata)].all(metadata, metadata.all(key,
          key == 'managedFields' || dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]))
    {{- include "amdgpu-labeller.ownEntriesOnly" . | nindent 4 }}
---
{{ include "amdgpu-labeller.policyBinding" (dict "chart" . "name" $name) }}
{{- end }}
