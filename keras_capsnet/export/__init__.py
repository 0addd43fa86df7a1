"""Exports for TF Serving, ONNX and LiteRT."""
