{{/* The label lets kubectl apply the policies before the RBAC objects. The annotation makes Argo CD do so. */}}
{{- define "amdgpu-labeller.policyMetadata" -}}
metadata:
  name: {{ quote .name }}
  labels: {{- include "amdgpu-labeller.labels" .chart | nindent 4 }}
    app.kubernetes.io/component: policy
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
{{- end -}}

{{/* Shared by the policies: the requests that they match, and variables for changes to managedFields. */}}
{{- define "amdgpu-labeller.policyHead" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [{{ .resource }}]
matchConditions:
  - name: only-the-labeller
    expression: request.userInfo.username == '{{ .username }}'
{{- end -}}

{{- define "amdgpu-labeller.entryVariables" -}}
- name: entries
  expression: dyn(object.metadata).?managedFields.orValue([])
- name: oldEntries
  expression: dyn(oldObject.metadata).?managedFields.orValue([])
- name: lostEntries
  expression: |-
    {{- include "amdgpu-labeller.unmatchedEntries" (merge (dict "from" "variables.oldEntries" "to" "variables.entries") .) | nindent 4 }}
- name: gainedEntries
  expression: |-
    {{- include "amdgpu-labeller.unmatchedEntries" (merge (dict "from" "variables.entries" "to" "variables.oldEntries") .) | nindent 4 }}
# With an eleventh update manager, the API server merges the oldest two entries into "ancient-changes".
- name: serverMergedEntries
  expression: |-
    variables.entries.filter(entry, entry.operation == 'Update').size() == 10
    && variables.oldEntries.filter(entry, entry.operation == 'Update').size() >= 10
    && (variables.entries + variables.oldEntries).exists(entry, entry.?manager.orValue('') == 'ancient-changes')
    && variables.gainedEntries.all(entry, entry.manager == 'ancient-changes' && entry.operation == 'Update')
    && variables.lostEntries.size() <= 2 && variables.lostEntries.all(entry, entry.operation == 'Update')
{{- end -}}

{{/*
The managedFields entries of `from` with a foreign field that the corresponding entry in `to` lacks.
The labeller's own fields are those in the `parts` of `top` whose `key` satisfies `isOurs`.
*/}}
{{- define "amdgpu-labeller.unmatchedEntries" -}}
{{ .from }}.filter(entry, !(entry in {{ .to }}) && ![
  {{ .to }}.filter(other, other.?manager == entry.?manager && other.?operation == entry.?operation
    && other.?subresource == entry.?subresource).map(other, other.?fieldsV1.orValue({})) + [{}]
].exists(twins, entry.?fieldsV1.orValue({}).all(top, top != '{{ .top }}'
  ? twins[0][?top] == entry.fieldsV1[?top]
  : entry.fieldsV1[top].all(part, !(part in {{ .parts }})
    ? twins[0][?top][?part] == entry.fieldsV1[top][?part]
    : entry.fieldsV1[top][part].all(key, key == '.'
      || twins[0][?top][?part][?key] == entry.fieldsV1[top][part][?key]
      || ({{ .isOurs }}))))))
{{- end -}}

{{- define "amdgpu-labeller.ownNodeOnly" -}}
- message: the labeller may change only the Node that its pod runs on; use the token of a pod on this Node
  expression: |-
    request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
{{- end -}}

{{- define "amdgpu-labeller.ownEntriesOnly" -}}
- message: the labeller may not change who manages other fields
  expression: |-
    (variables.lostEntries.size() + variables.gainedEntries.size() == 0 || variables.serverMergedEntries)
    && variables.entries.filter(entry, entry.operation == 'Apply').size()
      <= variables.oldEntries.filter(entry, entry.operation == 'Apply').size()
# Otherwise the token could create ten managers, and disguise a change as the server's merge.
- message: the labeller may add no field manager but amdgpu-labeller
  expression: |-
    [['amdgpu-labeller'] + (variables.serverMergedEntries ? ['ancient-changes'] : [])].all(allowed,
      variables.entries.filter(entry, !(entry.?manager.orValue('') in allowed)).size()
        <= variables.oldEntries.filter(entry, !(entry.?manager.orValue('') in allowed)).size())
    && (variables.entries.size() <= variables.oldEntries.size()
      || variables.entries.filter(entry, entry.?manager.orValue('') == 'amdgpu-labeller').size() <= 2)
{{- end -}}

{{- define "amdgpu-labeller.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "amdgpu-labeller.policyMetadata" . }}
spec:
  policyName: {{ quote .name }}
  validationActions: [Deny]
{{- end -}}
