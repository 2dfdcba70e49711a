"""The binary tables in which a GPU describes itself to the driver. The builders are pure functions."""
