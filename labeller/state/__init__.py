"""What the labeller stores about a Node between readings and restarts. This package does no I/O."""
