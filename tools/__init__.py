"""Development tools: the demo, the manifest generator, a control plane and a virtual node."""
