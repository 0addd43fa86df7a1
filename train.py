"""The same as `keras-capsnet train`."""

import sys

from keras_capsnet_launcher import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
