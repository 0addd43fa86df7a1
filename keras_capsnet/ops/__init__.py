"""Pure functions without weights, written in `keras.ops`."""
