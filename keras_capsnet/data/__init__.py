"""Data sets: reading, preparing and feeding them. Needs TensorFlow."""
