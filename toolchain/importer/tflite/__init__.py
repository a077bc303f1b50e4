"""TFLite files. Each operator becomes one ONNX node of the domain "tflite", which has entries of its own."""
