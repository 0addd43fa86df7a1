"""Import the package, then score the inputs with each model. Usage: INPUTS MODEL [MODEL ...]"""

import os
import sys

import keras
import numpy as np

before = dict(os.environ), keras.config.dtype_policy().name, keras.config.floatx()
import keras_capsnet  # noqa: E402, F401

assert (dict(os.environ), keras.config.dtype_policy().name, keras.config.floatx()) == before

for path in sys.argv[2:]:
    np.save(f"{path}.npy", keras.saving.load_model(path).predict(np.load(sys.argv[1]), verbose=0))
