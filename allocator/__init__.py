"""Where everything in a program lies, and in which order its steps run."""
