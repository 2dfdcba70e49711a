# Made from the chart by `make manifests`.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "amdgpu-labeller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "amdgpu-labeller"
    app.kubernetes.io/instance: "amdgpu-labeller"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "amdgpu-labeller"
      app.kubernetes.io/instance: "amdgpu-labeller"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "amdgpu-labeller"
        app.kubernetes.io/instance: "amdgpu-labeller"
    spec:
      serviceAccountName: "amdgpu-labeller"
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: labeller
          image: "amdgpu-labeller:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=:8080
            - --grace=300
            - --log-format=text
          env:
            - name: DS_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 56Mi
          securityContext:
            # KFD's GPU nodes are readable only if the device cgroup allows it, which requires privileged.
            privileged: true
            # Implied by privileged. Setting it makes kubectl reject the DaemonSet on a cluster too old for the policy.
            appArmorProfile:
              type: Unconfined
            readOnlyRootFilesystem: true
