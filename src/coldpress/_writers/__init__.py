"""Writing a captured model out: as ONNX, or as Python source."""
