{{- if (.Values.prometheusRule).enabled }}
{{- $name := include "amdgpu-labeller.fullname" . }}
{{- /* Only the PodMonitor's job has a known name. With it, two releases don't alert on each other's pods. */}}
{{- $job := ternary (printf "job=\"%s/%s\"" .Release.Namespace $name) "job!=\"\"" .Values.podMonitor.enabled }}
{{- $node := "{{ or $labels.node $labels.instance }}" }}
{{- $finding := "{{ $labels.code }}{{ with $labels.address }} on {{ . }}{{ end }}{{ with $labels.serial_number }}, serial number {{ . }}{{ end }}" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "amdgpu-labeller.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  groups:
    - name: amdgpu-labeller
      rules:
        # A finding has already lasted for the fault delay, so a reset or a repartition fires no alert.
        - alert: AMDGPUNodeUnhealthy
          expr: amdgpu_labeller_gpu_findings{ {{- $job }}, severity="error"} > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $node }} has a GPU fault: {{ $finding }}."
            description: Run `kubectl amdgpu check` to see the remedy.
        # The history has an error that a reboot erased before Prometheus could scrape it.
        - alert: AMDGPURecentError
          expr: |-
            time() - amdgpu_labeller_gpu_last_error_timestamp_seconds{ {{- $job -}} } < 900
            unless ignoring (severity) amdgpu_labeller_gpu_findings{ {{- $job }}, severity="error"}
          labels: {severity: warning}
          annotations:
            summary: "{{ $node }} has had a GPU fault in the last 15 minutes: {{ $finding }}."
            description: Run `kubectl amdgpu history` to see whether it has had others.
        - alert: AMDGPUNodeWarning
          expr: amdgpu_labeller_gpu_findings{ {{- $job }}, severity="warning"} > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $node }} has a GPU warning: {{ $finding }}."
            description: Run `kubectl amdgpu check` to see the remedy.
        - alert: AMDGPULabelsOutOfSync
          expr: amdgpu_labeller_out_of_step_seconds{ {{- $job -}} } > 600
          labels: {severity: warning}
          annotations:
            summary: "The GPU labels of {{ $node }} may be out of date."
            description: The labeller's log says why it can't write them.
        - alert: AMDGPULabelsContested
          expr: increase(amdgpu_labeller_repairs_total{ {{- $job -}} }[1h]) > 5
          labels: {severity: warning}
          annotations:
            summary: "Another program keeps changing the GPU labels of {{ $node }}."
            description: Look for a second labeller, or a GPU Operator whose own labeller is off.
        - alert: AMDGPULabelConflict
          expr: amdgpu_labeller_conflicts{ {{- $job -}} } > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: "Someone set a GPU label of {{ $node }} that the hardware doesn't bear out."
            description: The labeller leaves it alone. Remove the label, and the labeller writes the true one.
        {{- if (.Values.quarantine).enabled }}
        - alert: AMDGPUQuarantineLimit
          expr: amdgpu_quarantine_excess_nodes{ {{- $job -}} } > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ "{{ $value }}" }} nodes have a GPU hardware error, but the quarantine is at its limit."
            description: Run `kubectl amdgpu check`. Repair the tainted nodes, or raise quarantine.maxNodes.
        - alert: AMDGPUQuarantineFailing
          expr: |-
            time() - amdgpu_quarantine_last_success_timestamp_seconds{ {{- $job -}} } > {{ add 600 (.Values.quarantine.intervalSeconds | default 30) }}
            or absent(amdgpu_quarantine_last_success_timestamp_seconds{ {{- $job -}} })
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The quarantine isn't running or its requests fail, so its taints may be out of date.
            description: The log of its Deployment says why.
        {{- end }}
        {{- if .Values.podMonitor.enabled }}
        - alert: AMDGPULabellerDown
          expr: up{ {{- $job }}, container!="quarantine"} == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The labeller on {{ $node }} doesn't answer."
            description: The Node keeps its labels, but they no longer follow its GPUs or their health.
        {{- end }}
{{- end }}
