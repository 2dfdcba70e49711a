"""The outputs that publish the desired state, and the sources of the current metadata."""
