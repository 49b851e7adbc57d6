"""From a captured program to an ONNX model."""
