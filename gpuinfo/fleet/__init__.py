"""Compares many hosts with each other. Nothing here reads a host."""
