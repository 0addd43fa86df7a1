"""Faster ways to compute a convolution and routing. `choice.py` decides which one runs."""
