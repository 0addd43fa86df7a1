"""Weight files in the layout of XifengGuo/CapsNet-Keras."""

import h5py
import numpy as np


def write_capsnet_keras_file(path, weights):
    """Write what Keras 2's `save_weights` does for the training model of CapsNet-Keras."""
    dense = [f"dense_{n}/{kind}:0" for n in (1, 2, 3) for kind in ("kernel", "bias")]
    layers = {
        "input_1": [],
        "conv1": ["conv1/kernel:0", "conv1/bias:0"],
        "primarycap_conv2d": ["primarycap_conv2d/kernel:0", "primarycap_conv2d/bias:0"],
        "primarycap_reshape": [],
        "primarycap_squash": [],
        "digitcaps": ["digitcaps/W:0"],
        "input_2": [],
        "mask_1": [],
        "capsnet": [],
        "decoder": dense,
    }
    values = iter(weights)
    with h5py.File(path, "w") as file:
        file.attrs.update(layer_names=np.array(list(layers), "S"), keras_version=b"2.0.8")
        for layer, names in layers.items():
            group = file.create_group(layer)
            group.attrs["weight_names"] = np.array(names, "S")
            for name in names:
                group[name] = next(values)
