"""Measurements on the model corpus. Run each as `python -m benchmarks.NAME`."""
