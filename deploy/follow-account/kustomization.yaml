# Lets an overlay move or rename the service account. Without this, such an account has no permissions.
#
# Kustomize can update the RBAC binding, but not the account name inside the policy's expression. So the
# role has a marker verb that the server ignores, and the policy confines each account that has it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - name-references.yaml
patches:
  - target: {kind: ClusterRoleBinding}
    patch: |-
      - op: replace
        path: /subjects
        value: [{kind: ServiceAccount, name: amdgpu-labeller, namespace: kube-system}]
  - target: {kind: ClusterRole}
    patch: |-
      - op: add
        path: /rules/0/verbs/-
        value: confined-as-amdgpu-labeller
  - target: {kind: ValidatingAdmissionPolicy}
    path: match-by-verb.yaml
