{{- if (.Values.quarantine).enabled }}
{{- $name := include "amdgpu-labeller.quarantineName" . }}
{{- $values := .Values.quarantine }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
spec:
  # Two pods at once could together exceed the limit.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "amdgpu-labeller.quarantineLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "amdgpu-labeller.quarantineLabels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      enableServiceLinks: false
      affinity: {{- include "amdgpu-labeller.affinity" (dict "Values" (pick .Values "image")) | nindent 8 }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 8 }}
      # It must be able to run even if it has tainted every node.
      tolerations: {{- append ($values.tolerations | default list) (dict "key" "amd.com/gpu-unhealthy" "operator" "Exists") | toYaml | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: quarantine
          {{- include "amdgpu-labeller.image" . | nindent 10 }}
          command: [kubectl-amdgpu]
          args:
            - quarantine
            - --max-nodes={{ hasKey $values "maxNodes" | ternary $values.maxNodes "10%" }}
            - --interval={{ $values.intervalSeconds | default 30 | int64 }}
            - --metrics-port={{ .Values.port }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          resources:
            requests:
              cpu: 10m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
{{- end }}
