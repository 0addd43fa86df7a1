"""`keras-capsnet export`."""

import argparse

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.serving.litert import export_litert
from keras_capsnet.serving.saved_model import export_saved_model
from keras_capsnet.training.run_folder import load_model
from keras_capsnet.training.run_model import copy_of


def run(options: argparse.Namespace) -> None:
    model = load_model(options.run)
    if not isinstance(model, CapsNet):
        raise UserError(f"{options.run} is a plain CNN. Only capsule networks can be exported.")
    if options.algorithm:
        model = copy_of(model, algorithm=options.algorithm)
    if options.format == "litert":
        print(export_litert(model, options.to / "model.tflite"))
    else:
        print(export_saved_model(model, options.to))
