"""Find what earns the capsules their lead on overlapping digits: routing, or the decoder.

    python benchmarks/overlapping.py [--dataset mnist] [--steps 2000] [--out runs/overlapping]

All models have the stem, data and schedule of the preset `overlap`, and as many parameters outside
the decoder. The same command continues where it was stopped.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path
from typing import Any

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import keras  # noqa: E402

import keras_capsnet as kc  # noqa: E402
from keras_capsnet.models import cnns, sizing  # noqa: E402
from keras_capsnet.models.stack import Stack  # noqa: E402


def capsules(**changes: Any) -> kc.CapsNet:
    return kc.CapsNet.from_preset("overlap", **changes)


def cnn_with_decoder() -> kc.CapsuleModel:
    """A CNN whose last dense layer has 16 values for each class, after Gu, Tresp and Hu (2021).

    The decoder draws from those, and their squashed length is the class's score. Nothing is routed.
    """
    like = capsules()
    x = features = like.backbone(images := keras.Input(like.input_shape[1:]))

    def head(width: int) -> list[keras.Layer]:
        stack = Stack(features.shape[1:]).block(width, 3, 2, padding="valid").flatten()
        # Its lengths start as short as the capsules' do. Keras's default would saturate the squash.
        small = keras.initializers.VarianceScaling(0.005, "fan_avg", "uniform")
        return [*stack.layers, keras.layers.Dense(160, kernel_initializer=small, dtype="float32")]

    wanted = like.encoder().count_params() - like.backbone.count_params()
    for layer in head(cnns.nearest(lambda n: sizing.parameters(head(n), features.shape), wanted)):
        x = layer(x)
    encoder = keras.Model(images, kc.squash(keras.layers.Reshape((10, 16), dtype="float32")(x)))
    weight = like.reconstruction_weight
    return kc.CapsuleModel(encoder, like.decoder, reconstruction_weight=weight, objects=2)


MODELS = {
    "capsules": capsules,
    "one-iteration": lambda: capsules(routings=1),
    "cnn-with-decoder": cnn_with_decoder,
    "plain-cnn": lambda: kc.Baseline(capsules()),
}


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    """Train one model, and test it as it is after its last step."""
    flags = {"validation_split": 0, "batch_size": 64, "epoch_steps": options.steps}
    data = kc.load_dataset(options.dataset, preset="overlap", seed=seed, **flags)
    keras.utils.set_random_seed(seed)
    model = MODELS[name]()
    model.compile(kc.preset_optimizer("overlap", model, options.steps))
    start = time.process_time()
    model.fit(data.train, shuffle=False, verbose=0)
    seconds = time.process_time() - start
    accuracy = model.evaluate(data.test, verbose=0, return_dict=True)["accuracy"]
    return {"accuracy": 100 * accuracy, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--precision", default="mixed_bfloat16")
    parser.add_argument("--out", type=Path, default=Path("runs/overlapping"))
    options = parser.parse_args()
    keras.config.set_dtype_policy(options.precision)
    options.out.mkdir(parents=True, exist_ok=True)
    found: dict[str, list[dict[str, float]]] = {name: [] for name in MODELS}
    for seed, name in itertools.product(options.seeds, MODELS):
        path = options.out / f"{name}-{options.steps}-{options.precision}-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(name, seed, options)))
        found[name].append(json.loads(path.read_text()))

    print("| model | both digits right, % | each seed | seconds |")
    for name, runs in found.items():
        accuracy, seconds = (statistics.mean(run[key] for run in runs) for key in runs[0])
        each = ", ".join(f"{run['accuracy']:.1f}" for run in runs)
        print(f"| {name} | {accuracy:.1f} | {each} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
