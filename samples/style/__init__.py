"""Style transfer on the GPU backend."""
