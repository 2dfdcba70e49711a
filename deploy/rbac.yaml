# Made from the chart by `make manifests`.
---
# RBAC can't restrict a token to one Node or to certain labels. This policy does, using the token's node name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "amdgpu-labeller"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
    app.kubernetes.io/component: policy
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: only-the-labeller
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:amdgpu-labeller'
  variables:
    - name: annotationLimits
      expression: |-
        {"amd.com/gpu-labeller.history":8192,"amd.com/gpu-labeller.inventory":16384,"amd.com/gpu-labeller.owned":4096}
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    # The pattern is a literal, which the server compiles once and not at each match.
    - name: ownKeys
      expression: |-
        (variables.labels.map(key, key) + variables.oldLabels.filter(key, !(key in variables.labels)))
        .filter(key, key.contains('amd.com/gpu.') && key.matches(
          '^((beta[.])?amd[.]com/gpu[.](device-id|product-name|family|vram|simd-count|cu-count|firmware|driver-version|driver-src-version|compute-memory-partition|compute-partitioning-supported|memory-partitioning-supported)([.].*)?|(beta[.])?amd[.]com/gpu[.](mode)|amd[.]com/gpu[.](present|count|physical-count|memory|memory-gib|generation|fp8|integrated|xgmi|healthy|fault|expected-count)|amd[.]com/gpu[.](arch|product|series)([.].*)?)$'))
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: entries
      expression: dyn(object.metadata).?managedFields.orValue([])
    - name: oldEntries
      expression: dyn(oldObject.metadata).?managedFields.orValue([])
    - name: lostEntries
      expression: |-
        variables.oldEntries.filter(entry, !(entry in variables.entries) && ![
          variables.entries.filter(other, other.?manager == entry.?manager && other.?operation == entry.?operation
            && other.?subresource == entry.?subresource).map(other, other.?fieldsV1.orValue({})) + [{}]
        ].exists(twins, entry.?fieldsV1.orValue({}).all(top, top != 'f:metadata'
          ? twins[0][?top] == entry.fieldsV1[?top]
          : entry.fieldsV1[top].all(part, !(part in ['f:labels', 'f:annotations'])
            ? twins[0][?top][?part] == entry.fieldsV1[top][?part]
            : entry.fieldsV1[top][part].all(key, key == '.'
              || twins[0][?top][?part][?key] == entry.fieldsV1[top][part][?key]
              || (part == 'f:labels' ? key.substring(2) in variables.ownKeys : key.substring(2) in variables.annotationLimits))))))
    - name: gainedEntries
      expression: |-
        variables.entries.filter(entry, !(entry in variables.oldEntries) && ![
          variables.oldEntries.filter(other, other.?manager == entry.?manager && other.?operation == entry.?operation
            && other.?subresource == entry.?subresource).map(other, other.?fieldsV1.orValue({})) + [{}]
        ].exists(twins, entry.?fieldsV1.orValue({}).all(top, top != 'f:metadata'
          ? twins[0][?top] == entry.fieldsV1[?top]
          : entry.fieldsV1[top].all(part, !(part in ['f:labels', 'f:annotations'])
            ? twins[0][?top][?part] == entry.fieldsV1[top][?part]
            : entry.fieldsV1[top][part].all(key, key == '.'
              || twins[0][?top][?part][?key] == entry.fieldsV1[top][part][?key]
              || (part == 'f:labels' ? key.substring(2) in variables.ownKeys : key.substring(2) in variables.annotationLimits))))))
    # With an eleventh update manager, the API server merges the oldest two entries into "ancient-changes".
    - name: serverMergedEntries
      expression: |-
        variables.entries.filter(entry, entry.operation == 'Update').size() == 10
        && variables.oldEntries.filter(entry, entry.operation == 'Update').size() >= 10
        && (variables.entries + variables.oldEntries).exists(entry, entry.?manager.orValue('') == 'ancient-changes')
        && variables.gainedEntries.all(entry, entry.manager == 'ancient-changes' && entry.operation == 'Update')
        && variables.lostEntries.size() <= 2 && variables.lostEntries.all(entry, entry.operation == 'Update')
  validations:
    - message: the labeller may change only the Node that its pod runs on; use the token of a pod on this Node
      expression: |-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "amdgpu-labeller"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
    app.kubernetes.io/component: policy
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: "amdgpu-labeller"
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "amdgpu-labeller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "amdgpu-labeller"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "amdgpu-labeller"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "amdgpu-labeller"
subjects:
  # The same username as in the policy, so an account that no longer matches the policy has no permissions.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: "system:serviceaccount:kube-system:amdgpu-labeller"
