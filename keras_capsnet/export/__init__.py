"""Exports for TF Serving and LiteRT."""
