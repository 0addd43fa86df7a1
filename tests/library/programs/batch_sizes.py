"""Train the paper's network once at each batch size. Usage: SIZE [SIZE ...]

Its primary convolution also runs alone with the direct algorithm, at a batch size that is known
when the graph is traced and at one that is not.
"""

import sys

import numpy as np
import tensorflow as tf

import keras_capsnet as kc

sizes = [int(size) for size in sys.argv[1:]]
x = tf.random.uniform((max(sizes), 28, 28, 1))
batches = tf.data.Dataset.from_tensor_slices(sizes).map(lambda n: (x[:n], tf.range(n) % 10))

model = kc.CapsNet((28, 28, 1), 10)
model.compile()
assert np.isfinite(model.fit(batches, shuffle=False, verbose=0).history["loss"]).all()
assert model.optimizer.iterations == len(sizes)
assert np.isfinite(model(x[:1])).all()

direct = kc.PrimaryCap(algorithm="direct")


def gradients(features):
    with tf.GradientTape() as tape:
        tape.watch(features)
        capsules = direct(features)
    return tape.gradient(capsules, [features, direct.kernel.value])


traced = tf.function(gradients, input_signature=[tf.TensorSpec((None, 20, 20, 256))])
for function, size in [(gradients, 1), *((traced, size) for size in sizes)]:
    assert all(np.isfinite(g).all() for g in function(tf.ones((size, 20, 20, 256))))

# A replica may get no sample at all.
photos = kc.CapsNet.from_preset("photos", conv_filters=2, primary_types=1)


@tf.function(input_signature=[tf.TensorSpec((None, 48, 48, 3))])
def photo_gradients(images):
    with tf.GradientTape() as tape:
        lengths = photos(images)
    return tape.gradient(lengths, photos.trainable_weights)


assert not any(np.any(g) for g in photo_gradients(tf.ones((0, 48, 48, 3))))
print("finished")
