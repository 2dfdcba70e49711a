image:
  repository: amdgpu-labeller
  # Empty for the chart's appVersion.
  tag: ""
  # sha256:..., which takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # The architectures that the image was built for. The pod is scheduled only on these.
  architectures: [amd64, arm64]
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
serviceAccount:
  # The chart creates this account. Empty for the same name as the other objects.
  name: ""

# default       privileged, so that KFD can be read, but not root
# restricted    passes the restricted Pod Security Standard; no CU or SIMD counts
# feature-file  writes a file for Node Feature Discovery; no API credentials
variant: default

# Write only these kinds of label, and remove the others. Empty for all.
kinds: []
# Neither write nor remove these kinds.
exclude: []
# On a node with a discrete GPU, exclude the integrated GPU from the labels.
skipIntegrated: false
# Write the inventory annotation and no label, to try this labeller beside another.
observe: false
# Leave serial numbers and unique ids out of the inventory annotation.
noSerials: false
# How long the last known good labels are kept while a GPU is resetting or has no driver.
graceSeconds: 300
# text or json
logFormat: text

# The number of GPUs that every node with this pod must have, so set nodeSelector too.
# null for the highest count seen on each Node.
expectGpus: null
# Codes of findings to ignore.
ignore: []
# How long a fault that a reset could cause must last before it is reported. null for the labeller's default.
faultDelaySeconds: null
nodeCondition:
  # Also maintain the Node condition AMDGPUHealthy. Needs the policy.
  enabled: false

quarantine:
  # Run a Deployment that taints the nodes with a GPU hardware error. Needs the policy.
  enabled: false
  # The maximum number of tainted nodes: a number, or a percentage of the GPU nodes.
  maxNodes: 10%
  intervalSeconds: 30
  nodeSelector: {}
  tolerations: []

# The id of the group that owns /dev/dri/renderD* on the hosts. It adds firmware feature versions, for
# which the labeller opens each render node. That queues work on the GPU, and resets one whose engines are stuck.
renderGroup: null

policy:
  # Confines the token to the labeller's labels on the pod's own Node. Needs Kubernetes 1.30.
  enabled: true

featureFile:
  folder: /etc/kubernetes/node-feature-discovery/features.d
  name: amdgpu
  # Removes the file from every node, as the step before uninstalling.
  remove: false

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Tolerate all taints: GPU nodes have many, and the labeller allocates no device that a taint protects.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# The number of pods replaced concurrently during an upgrade.
maxUnavailable: 10%

resources:
  requests:
    cpu: 5m
    memory: 56Mi
  limits:
    memory: 128Mi

podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# The port of /healthz, /readyz and /metrics.
port: 8080
podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  # Alerts on unhealthy nodes and stale labels. Needs the Prometheus Operator.
  enabled: false
  labels: {}
dashboard:
  # A ConfigMap with a Grafana dashboard. Its queries need the label `node`, which the PodMonitor adds.
  enabled: false
  # Empty for the release's namespace.
  namespace: ""
  # By which Grafana's sidecar finds it. Empty for grafana_dashboard: "1".
  labels: {}
