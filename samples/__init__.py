"""Worked examples. Run each as `python -m samples.NAME`."""
