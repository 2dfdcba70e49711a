apiVersion: v1
kind: Pod
metadata:
  name: radeon
spec:
  # A Radeon card, and no integrated GPU.
  nodeSelector:
    amd.com/gpu.series: Radeon
    amd.com/gpu.integrated: "false"
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
