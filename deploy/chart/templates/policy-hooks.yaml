{{- /*
Helm creates RBAC and the DaemonSet before the policies, which the API server then needs a second to load.
So hooks enforce a temporary copy of the policies first. If that is refused, Helm grants no permission.
`helm template` has no cluster to look up, and gets no hooks.
*/}}
{{- $objects := list }}
{{- range $file := list "policy.yaml" "status-policy.yaml" "quarantine-policy.yaml" }}
{{- range include (printf "%s/%s" $.Template.BasePath $file) $ | trim | splitList "\n---\n" | compact }}
{{- $objects = append $objects (fromYaml .) }}
{{- end }}
{{- end }}
{{- if and $objects (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cluster-admin") }}

{{- /* An upgrade needs them only if the policies don't confine this account yet, or a failure left a copy. */}}
{{- $events := "pre-install,pre-rollback" }}
{{- range $objects }}
{{- $installed := lookup .apiVersion .kind "" .metadata.name }}
{{- $leftover := lookup .apiVersion .kind "" (printf "%s-temporary" .metadata.name) }}
{{- if or $leftover (not $installed) (ne (toJson $installed.spec.matchConditions) (toJson .spec.matchConditions)) }}
{{- $events = "pre-install,pre-upgrade,pre-rollback" }}
{{- end }}
{{- end }}

{{- $create := dict "helm.sh/hook" $events "helm.sh/hook-weight" "-2" }}
{{- $delete := dict "helm.sh/hook" "post-install,post-upgrade,post-rollback,post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- range $object := $objects }}
{{- $name := printf "%s-temporary" $object.metadata.name }}
{{- if $object.spec.policyName }}{{ $_ := set $object.spec "policyName" $name }}{{ end }}
{{- range $annotations := list $create $delete }}
---
{{ set $object "metadata" (dict "name" $name "labels" $object.metadata.labels "annotations" $annotations) | toYaml }}
{{- end }}
{{- end }}

{{- /*
A delay that needs no pod, image or free node. Helm saves the release once for each hook, and after a burst
of 100 requests it sends five a second, so these take at least two seconds.
*/}}
{{- range until 110 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ printf "%s-delay" (include "amdgpu-labeller.fullname" $) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
