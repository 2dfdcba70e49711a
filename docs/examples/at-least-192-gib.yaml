apiVersion: v1
kind: Pod
metadata:
  name: at-least-192-gib
spec:
  # At least 192 GiB in each device. Node affinity has Gt, but no "greater or equal".
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: amd.com/gpu.memory-gib, operator: Gt, values: ["191"]}
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
