"""The engines that run packets from ring buffers: only the packets that the kernel itself submits."""
