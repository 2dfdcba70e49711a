"""Collectors read the vitals that the checks evaluate. None wakes a GPU or changes its state."""
