apiVersion: v1
kind: Pod
metadata:
  name: large-memory
spec:
  # More than 100,000 MiB in each device, whatever the model.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: amd.com/gpu.memory, operator: Gt, values: ["100000"]}
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
