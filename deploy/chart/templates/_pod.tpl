{{- define "amdgpu-labeller.image" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default .Chart.AppVersion | toJson | trimAll "\"" -}}
image: {{ list (printf "%s:%s" $image.repository $tag) $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{- define "amdgpu-labeller.kindFlags" -}}
{{- range .Values.kinds }}
- --{{ . }}
{{- end -}}
{{- range .Values.exclude }}
- --exclude={{ . }}
{{- end -}}
{{- end -}}

{{- define "amdgpu-labeller.optionalFlags" -}}
{{- range $flag, $on := dict "skip-integrated" .Values.skipIntegrated "no-serials" .Values.noSerials "observe" .Values.observe "condition" (.Values.nodeCondition).enabled }}
{{- if $on }}
- --{{ $flag }}
{{- end }}
{{- end }}
{{- range $flag, $number := dict "expect-gpus" .Values.expectGpus "fault-delay" .Values.faultDelaySeconds }}
{{- if not (kindIs "invalid" $number) }}
- --{{ $flag }}={{ int64 $number }}
{{- end }}
{{- end }}
{{- range .Values.ignore }}
- --ignore={{ . }}
{{- end }}
{{- include "amdgpu-labeller.kindFlags" . }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{/* The user's affinity, with the image's architectures required in each nodeSelectorTerm. */}}
{{- define "amdgpu-labeller.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $built := dict "key" "kubernetes.io/arch" "operator" "In" "values" (.Values.image.architectures | default (list "amd64" "arm64")) -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $built) -}}
{{- end -}}
{{- merge $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toYaml -}}
{{- end -}}
