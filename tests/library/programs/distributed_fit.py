"""Train on one device and under a strategy, and store both results."""

import keras
import numpy as np
import tensorflow as tf
import tiny

# Batches of 4: the last one splits unevenly, or leaves a replica empty.
SAMPLES = (7, 5)


def dataset(samples):
    x, y = tiny.data(samples)
    return tf.data.Dataset.from_tensor_slices((x, y, 1 + y.astype("float32"))).batch(4)


def results(strategy):
    with strategy.scope():
        model = tiny.model(algorithm="fast")  # Its first convolution is the stock one.
        model.compile(keras.optimizers.SGD(0.1))
    found = {}
    for samples in SAMPLES:
        tiny.randomize(model)
        history = model.fit(dataset(samples), epochs=2, shuffle=False, verbose=0).history
        found[samples] = {
            "history": history,
            "evaluation": model.evaluate(dataset(samples), return_dict=True, verbose=0),
            "scores": model.predict(dataset(samples), verbose=0),
            "weights": model.get_weights(),
        }
    found["capsules"] = model.encode(tiny.data(5)[0])
    return dict(leaves(found))


def leaves(tree, where=""):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from leaves(tree[key], f"{where}.{key}")
    else:
        yield where, tree


def main(strategy, out):
    if strategy == "mirrored":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        chosen = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        chosen = tf.distribute.MultiWorkerMirroredStrategy()
    assert chosen.num_replicas_in_sync == 2
    np.savez(out, **results(chosen))
