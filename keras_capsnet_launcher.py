"""The entry point of `keras-capsnet`.

Importing `keras_capsnet` imports Keras, to register the layers for saving, and with it
TensorFlow. That takes seconds, and fixes settings that the command line has yet to make. So this
module stands outside the package, and holds the package's `__init__` back until the arguments
have been read.
"""

import importlib.util
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    spec = importlib.util.find_spec("keras_capsnet")
    assert spec and spec.loader
    loader = spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    from keras_capsnet.cli.main import main as run
    from keras_capsnet.cli.process import tune_for_speed

    tune_for_speed()
    return run(
        sys.argv[1:] if arguments is None else arguments, lambda: loader.exec_module(package)
    )


if __name__ == "__main__":
    sys.exit(main())
