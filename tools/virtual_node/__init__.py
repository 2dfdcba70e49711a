"""A real kubelet and containerd in a QEMU guest with modelled GPUs, for `make node-test`. It needs root."""
