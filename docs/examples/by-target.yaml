apiVersion: v1
kind: Pod
metadata:
  name: by-target
spec:
  # For a binary that was compiled for one target.
  nodeSelector:
    amd.com/gpu.arch: gfx90a
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
