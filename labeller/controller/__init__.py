"""Computes the desired state, and runs the outputs."""
