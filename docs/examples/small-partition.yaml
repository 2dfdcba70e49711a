apiVersion: v1
kind: Pod
metadata:
  name: small-partition
spec:
  # An eighth of an MI355X. It stays pending until one is split.
  nodeSelector:
    amd.com/gpu.product: MI355X
    amd.com/gpu.compute-memory-partition: cpx_nps1
  containers:
    - name: job
      image: rocm/pytorch
      resources:
        limits: {amd.com/gpu: 1}
