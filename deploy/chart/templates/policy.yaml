{{- if and .Values.policy.enabled (ne .Values.variant "feature-file") }}
{{- $code := .Files.Get "from-code.yaml" | fromYaml }}
{{- $name := include "amdgpu-labeller.fullname" . }}
# RBAC can't restrict a token to one Node or to certain labels. This policy does, using the token's node name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "amdgpu-labeller.policyMetadata" (dict "chart" . "name" $name) }}
spec:
  {{- include "amdgpu-labeller.policyHead" (dict "username" (include "amdgpu-labeller.username" .) "resource" "nodes") | nindent 2 }}
  variables:
    - name: annotationLimits
      expression: |-
        {{ toJson $code.annotationLimits }}
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    # The pattern is a literal, which the server compiles once and not at each match.
    - name: ownKeys
      expression: |-
        (variables.labels.map(key, key) + variables.oldLabels.filter(key, !(key in variables.labels)))
        .filter(key, key.contains('amd.com/gpu.') && key.matches(
          '{{ $code.keyPattern }}'))
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    {{- $isOurs := "part == 'f:labels' ? key.substring(2) in variables.ownKeys : key.substring(2) in variables.annotationLimits" }}
    {{- include "amdgpu-labeller.entryVariables" (dict "top" "f:metadata" "parts" "['f:labels', 'f:annotations']" "isOurs" $isOurs) | nindent 4 }}
  validations:
    {{- include "amdgpu-labeller.ownNodeOnly" . | nindent 4 }}
    {{- if .Values.observe }}
    - message: an observing labeller may change no label
      expression: variables.labels == variables.oldLabels
    {{- end }}
    - message: the labeller may keep at most 512 labels
      expression: |-
        variables.labels.size() <= variables.oldLabels.size()
        || variables.labels.filter(key, key.contains('amd.com/gpu.')).size() <= 512
    - message: the labeller may change only its own kinds of label
      expression: |-
        variables.labels.all(key, variables.labels[?key] == variables.oldLabels[?key] || key in variables.ownKeys)
        && variables.oldLabels.all(key, key in variables.labels || key in variables.ownKeys)
    - message: the labeller may change only its own annotations, each within its limit of size
      expression: |-
        variables.annotations.all(key, variables.annotations[?key] == variables.oldAnnotations[?key]
          || key in variables.annotationLimits
            && bytes(variables.annotations[key]).size() <= variables.annotationLimits[key])
        && variables.oldAnnotations.all(key, key in variables.annotations || key in variables.annotationLimits)
    - message: the labeller may not change a Node's spec, finalizers, owners or generateName
      expression: |-
        object.?spec == oldObject.?spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
    # The server ignores managedFields in requests to the status subresource.
    - message: the labeller may not pad a Node's managedFields
      expression: |-
        variables.entries.all(entry, entry in variables.oldEntries || entry.?apiVersion.orValue('v1') == 'v1'
          && ['f:labels', 'f:annotations'].all(part, [dyn(entry.?fieldsV1[?'f:metadata'][?part].orValue({}))]
            .all(fields, fields.all(key, fields[key].size() == 0))))
    {{- include "amdgpu-labeller.ownEntriesOnly" . | nindent 4 }}
---
{{ include "amdgpu-labeller.policyBinding" (dict "chart" . "name" $name) }}
{{- end }}
