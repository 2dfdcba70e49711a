"""Keeps a Kubernetes node's AMD GPU labels true. The interface is the k8s-node-labeller command."""
