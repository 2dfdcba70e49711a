apiVersion: v1
kind: Pod
metadata:
  name: fp8
spec:
  # Matrix units that take weights in the OCP encoding, PyTorch's float8_e4m3fn.
  nodeSelector:
    amd.com/gpu.fp8: ocp
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
