"""Published architectures, as PyTorch exports them, against ONNX Runtime."""
