{{- /* Validation for which values.schema.json can't give a useful error message. */}}
{{- $code := .Files.Get "from-code.yaml" | fromYaml }}
{{- $toFile := eq .Values.variant "feature-file" }}

{{- range concat (.Values.kinds | default list) (.Values.exclude | default list) }}
{{- if not (has . $code.kinds) }}
{{- fail (printf "%q is no kind of label; the kinds are %s" . (join ", " $code.kinds)) }}
{{- end }}
{{- end }}

{{- range .Values.ignore }}
{{- if not (has . $code.findingCodes) }}
{{- fail (printf "%q is no finding's code; the codes are %s" . (join ", " $code.findingCodes)) }}
{{- end }}
{{- end }}

{{- range $key, $_ := include "amdgpu-labeller.labels" . | fromYaml }}
{{- if hasKey ($.Values.podLabels | default dict) $key }}
{{- fail (printf "podLabels can't set %s, by which the DaemonSet finds its pods" $key) }}
{{- end }}
{{- end }}

{{- if and .Values.featureFile.remove (not $toFile) }}
{{- fail "featureFile.remove goes with variant=feature-file" }}
{{- end }}

{{- if and .Values.observe $toFile }}
{{- fail "observe writes to the Node, which variant=feature-file has no token for" }}
{{- end }}

{{- if and .Values.policy.enabled (or (not $toFile) (.Values.quarantine).enabled) (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "the admission policy needs Kubernetes 1.30 or later; set policy.enabled=false to install without it" }}
{{- end }}

{{- if (.Values.nodeCondition).enabled }}
{{- if or $toFile .Values.observe }}
{{- fail "nodeCondition.enabled goes with neither observe nor variant=feature-file" }}
{{- end }}
{{- if not .Values.policy.enabled }}
{{- fail "nodeCondition.enabled needs policy.enabled: without the policy, its right could change any Node's status" }}
{{- end }}
{{- end }}

{{- if and (.Values.quarantine).enabled .Values.observe }}
{{- fail "quarantine.enabled doesn't go with observe, which must not affect scheduling" }}
{{- end }}

{{- if and (.Values.quarantine).enabled (not .Values.policy.enabled) }}
{{- fail "quarantine.enabled needs policy.enabled: without the policy, its account could change any field of a Node" }}
{{- end }}
