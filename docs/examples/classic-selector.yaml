apiVersion: v1
kind: Pod
metadata:
  name: classic-selector
spec:
  # A whole MI300X, by the labels that the Go labeller writes too.
  nodeSelector:
    amd.com/gpu.device-id: 74a1
    amd.com/gpu.vram: 192G
    amd.com/gpu.family: AI
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
