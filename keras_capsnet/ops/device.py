"""What the back end computes on."""

import keras


def on_tensorflow() -> bool:
    """Return whether Keras runs on TensorFlow."""
    return bool(keras.backend.backend() == "tensorflow")


def on_cpu() -> bool:
    """Return whether the back end has nothing but CPUs to compute on."""
    if on_tensorflow():
        import tensorflow as tf

        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if keras.backend.backend() == "torch":
        return bool(keras.ops.zeros(()).device.type in ("cpu", "meta"))
    return all(name.startswith("cpu") for name in keras.distribution.list_devices())
