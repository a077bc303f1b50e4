"""Compile ONNX models for the Kendryte K210, and check them before flashing."""
