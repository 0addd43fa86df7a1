"""What a user's function gave to `compile`. A run stores that, and compiles each copy with it."""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.metrics import OnLabelRows
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.labels import label_rows
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils.aliases import Tensor

#: The serialized arguments of `compile`, and what the loss takes: `on_logits` and `on_rows`.
Compiled = Mapping[str, Any]

#: What to do about an object that Keras cannot build again from its config.
REGISTER = (
    "Register your own classes and functions with @keras.saving.register_keras_serializable(), "
    "give them a `get_config`, and use no Python lambda."
)


def compiled_of(built: keras.Model, model: Classifier) -> Compiled:
    """Return how `built` was compiled, or raise if a run of it as `model` could not follow that."""
    for method in ("train_step", "compute_loss"):
        if getattr(built, method).__module__.partition(".")[0] not in ("keras", "keras_capsnet"):
            raise UserError(
                f"A run cannot use the model's own `{method}`. Give `compile` a loss, or call "
                "`add_loss` in a layer. Or train it with `fit`, on the data of `kc.load_dataset`."
            )
    automatic = getattr(built, "automatic_arguments", "").split()
    given = {k: v for k, v in built.get_compile_config().items() if v and k not in automatic}
    if not given:
        return {}
    if "optimizer" in given and (built.optimizer.use_ema or _compat.excludes(built.optimizer)):
        raise UserError("A run cannot follow `use_ema` or `exclude_from_weight_decay`. Drop it.")
    if given.get("steps_per_execution") == 1:  # That is Keras's default.
        del given["steps_per_execution"]
    compiled = json.loads(json.dumps(given))
    arguments = _arguments(compiled)
    if "loss" in given:
        last = model.layers[-1]
        own = _compat.all_layers(built)
        compiled["on_logits"] = isinstance(last, keras.layers.Activation) and last not in own
        compiled["on_rows"] = model.task != Numbers() and _takes_rows(
            built.loss, arguments["loss"], model
        )
    return dict(compiled)


def compile_as(model: Classifier, compiled: Compiled, **usual: Any) -> None:
    """Compile a copy that is about to train. The user's arguments win over the `usual` ones."""
    arguments = {**usual, **_arguments(compiled)}
    metrics = model.task.metrics()
    if compiled.get("on_logits"):  # The user's loss and metrics get their own network's outputs.
        last = model.layers[-1]
        metrics = [_OnLogits(each, last.activation) for each in metrics]
        last.activation = keras.activations.linear
    model.has_label_rows = compiled.get("on_rows", False)
    taken = [each.name for each in metrics]
    own = keras.tree.flatten(arguments.pop("metrics", []))
    metrics += [each for each in own if getattr(each, "name", each) not in taken]
    model.compile(metrics=metrics, **arguments)


def optimizer_flags(compiled: Compiled) -> dict[str, Any]:
    """Return the fields of a recipe that describe the user's optimizer, if there is one."""
    if "optimizer" not in compiled:
        return {}
    optimizer = _arguments(compiled)["optimizer"]
    return {
        "optimizer": type(optimizer).__name__,
        "learning_rate": float(f"{float(optimizer.learning_rate):g}"),
        "weight_decay": optimizer.weight_decay or 0.0,
    }


def _arguments(compiled: Compiled) -> dict[str, Any]:
    stored = {name: value for name, value in compiled.items() if not name.startswith("on_")}
    try:  # Keras changes the config of an optimizer with a schedule.
        return dict(keras.saving.deserialize_keras_object(copy.deepcopy(stored)))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The run cannot open the model's own loss, optimizer or metrics again. {REGISTER} "
            f"To resume, give `model` again. Keras says: {str(error)[:200]}"
        ) from None


def _takes_rows(loss: Any, restored: Any, model: Classifier) -> bool:
    """Try a loss on class numbers, and then on one-hot rows. Return whether it needs those."""
    classes = model.num_classes
    rng = np.random.default_rng(0)
    pixels = [4] * (len(model.output_shape) - 2)
    scores = rng.dirichlet([1] * classes, (classes + 1, *pixels)).astype("float32")
    labels = rng.integers(-1 if pixels else 0, classes, scores.shape[:-1], "int32")
    forms = {} if model.multi_label else {False: labels}
    if not pixels:
        forms[True] = label_rows(labels, classes)
    for are_rows, y in forms.items():
        values = []
        with suppress(Exception):  # A user's function may raise anything.
            values = [_value(each, y, scores) for each in (loss, restored)]
        if values and np.isfinite(values).all():
            if not np.isclose(values[0], values[1]):
                raise UserError(f"The model's own loss changes when it is stored. {REGISTER}")
            return are_rows
    wanted = "class numbers, of which −1 is to be ignored" if pixels else "class numbers or rows"
    raise UserError(f"The model's own loss must take {wanted}, and fails on those.")


def _value(loss: Any, y: Any, scores: np.ndarray) -> float:
    (only,) = keras.tree.flatten(loss)
    return float(np.mean(keras.losses.get(only)(*map(keras.ops.convert_to_tensor, (y, scores)))))


class _OnLogits(OnLabelRows):
    """Gives one of our metrics the probabilities that it expects."""

    def __init__(self, metric: keras.Metric, activation: Any) -> None:
        super().__init__(metric)
        self.activation = activation

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        self.metric.update_state(y_true, self.activation(y_pred), sample_weight)
