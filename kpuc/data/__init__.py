"""Datasets and inputs: pictures, arrays and labels as people keep them."""
