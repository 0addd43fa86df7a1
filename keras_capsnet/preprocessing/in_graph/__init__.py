"""Image decoders of stock TensorFlow ops, with which a SavedModel takes files."""
