"""The entry point of `keras-capsnet`.

Importing `keras_capsnet` imports Keras, to register the layers for saving, and with it
TensorFlow. That takes seconds, and fixes settings that the command line has yet to make. So this
module stands outside the package, and holds the package's `__init__` back until the arguments
have been read.
"""

import gc
import importlib.util
import os
import platform
import sys
from collections.abc import Sequence


def tune_for_speed() -> None:
    """Make the settings that hold for a whole process. Call it before TensorFlow loads."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Leave room for another command.
    gc.set_threshold(100_000)  # Tracing makes many small objects, and a collection walks them all.
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def main(arguments: Sequence[str] | None = None) -> int:
    spec = importlib.util.find_spec("keras_capsnet")
    assert spec and spec.loader
    loader = spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    from keras_capsnet.trainer.cli.main import main as run

    def load_package() -> None:
        gc.disable()  # What is imported stays, so no collection need ever look at it.
        loader.exec_module(package)
        gc.freeze()
        gc.enable()

    tune_for_speed()
    return run(sys.argv[1:] if arguments is None else arguments, load_package)


if __name__ == "__main__":
    sys.exit(main())
