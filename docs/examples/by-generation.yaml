apiVersion: v1
kind: Pod
metadata:
  name: by-generation
spec:
  # A Radeon of one of these generations, whatever its compiler target.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: amd.com/gpu.generation, operator: In, values: [RDNA3, RDNA3.5, RDNA4]}
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
