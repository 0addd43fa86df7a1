"""Other names for what the preprocessors do."""

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for, viewer_for
from keras_capsnet.preprocessing.images import fit_image as fit_picture
from keras_capsnet.preprocessing.images import in_range
from keras_capsnet.utils.aliases import Shape, Tensor

__all__ = ["as_inputs", "as_measured", "fit_measurements", "fit_picture", "in_range"]


def as_inputs(fitted: Tensor, contract: InputContract) -> Tensor:
    return preprocessor_for(contract).inputs(fitted)


def as_measured(x: Tensor, contract: InputContract) -> Tensor:
    return preprocessor_for(contract).from_request(x)


def fit_measurements(x: Tensor, shape: Shape) -> Tensor:
    return viewer_for(InputContract(shape, kind="bands")).from_request(x)
