{{- $restricted := eq .Values.variant "restricted" }}
{{- $toFile := eq .Values.variant "feature-file" }}
{{- $hasRenderGroup := not (kindIs "invalid" .Values.renderGroup) }}
{{- $mountsDev := and $hasRenderGroup (not $restricted) }}
{{- $hasPolicyApi := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $output := printf "--output-file=/features.d/%s" .Values.featureFile.name -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "amdgpu-labeller.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "amdgpu-labeller.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "amdgpu-labeller.labels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "amdgpu-labeller.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- if $toFile }}
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: {{ include "amdgpu-labeller.account" . | quote }}
      {{- end }}
      enableServiceLinks: false
      affinity: {{- include "amdgpu-labeller.affinity" . | nindent 8 }}
      {{- $scheduling := deepCopy .Values }}
      {{- if (.Values.quarantine).enabled }}
      {{- /* A node stays tainted until its labeller calls it healthy. */}}
      {{- $_ := set $scheduling "tolerations" (append (.Values.tolerations | default list) (dict "key" "amd.com/gpu-unhealthy" "operator" "Exists")) }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- with get $scheduling $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- if $toFile }}
        # Root owns features.d.
        runAsUser: 0
        runAsGroup: 0
        {{- else if $restricted }}
        # The UID comes from the image, or is assigned by OpenShift.
        runAsNonRoot: true
        {{- else }}
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        {{- if $hasRenderGroup }}
        supplementalGroups: [{{ int64 .Values.renderGroup }}]
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      {{- if .Values.featureFile.remove }}
      initContainers:
        - name: remove
          {{- include "amdgpu-labeller.image" . | nindent 10 }}
          args:
            - --prune
            - {{ $output }}
            {{- with include "amdgpu-labeller.kindFlags" . }}{{ trim . | nindent 12 }}{{ end }}
          securityContext:
            # SELinux denies other container types access to the host directory.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: features
              mountPath: /features.d
      containers:
        - name: removed
          {{- include "amdgpu-labeller.image" . | nindent 10 }}
          command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
      {{- else }}
      containers:
        - name: labeller
          {{- include "amdgpu-labeller.image" . | nindent 10 }}
          args:
            - --listen=:{{ .Values.port }}
            - --grace={{ int64 .Values.graceSeconds }}
            - --log-format={{ .Values.logFormat }}
            {{- if $mountsDev }}
            - --dev-root=/host/dev
            {{- end }}
            {{- if $toFile }}
            - {{ $output }}
            {{- end }}
            {{- with include "amdgpu-labeller.optionalFlags" . }}{{ trim . | nindent 12 }}{{ end }}
          env:
            - name: DS_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- if $restricted }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            {{- else }}
            # KFD's GPU nodes are readable only if the device cgroup allows it, which requires privileged.
            privileged: true
            {{- if $hasPolicyApi }}
            # Implied by privileged. Setting it makes kubectl reject the DaemonSet on a cluster too old for the policy.
            appArmorProfile:
              type: Unconfined
            {{- end }}
            {{- end }}
            readOnlyRootFilesystem: true
          {{- if or $mountsDev $toFile .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $mountsDev }}
            # For render nodes that appear after the pod starts. /dev/dri itself is removed when the driver unloads.
            - name: dev
              mountPath: /host/dev
              readOnly: true
              # The kubelet binds a subPath without the mounts below it, such as /dev/shm, which would be writable.
              subPath: "."
              {{- if $hasPolicyApi }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            {{- if $toFile }}
            - name: features
              mountPath: /features.d
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
      {{- end }}
      {{- if or $mountsDev $toFile .Values.extraVolumes }}
      volumes:
        {{- if $mountsDev }}
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        {{- end }}
        {{- if $toFile }}
        - name: features
          hostPath:
            path: {{ .Values.featureFile.folder | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
