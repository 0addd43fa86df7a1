"""What capsule networks and plain CNNs share: a task, `compile`, input checks and calibration."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat, schedules
from keras_capsnet.layers.normalization import ChannelScale
from keras_capsnet.metrics import for_any_labels
from keras_capsnet.models import head, replicas
from keras_capsnet.models.calibration import Calibration
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.execution import (
    AutomaticSteps,
    RepeatedCalls,
    steps_a_call,
    steps_per_call,
)
from keras_capsnet.models.input_checks import InputChecks, first_batches
from keras_capsnet.ops.labels import label_rows, labels_of
from keras_capsnet.tasks import ModelTask, Numbers, OneLabel
from keras_capsnet.utils.aliases import Shape, Tensor
from keras_capsnet.version import MODEL_FORMAT

Model = TypeVar("Model", bound="Classifier")


class Classifier(_compat.ReplicaSafeModel):
    """A model with one score from 0 to 1 for each class. `CapsuleModel` documents the arguments."""

    def __init__(
        self,
        inputs: Tensor,
        scores: Tensor,
        task: ModelTask | None = None,
        value_range: tuple[float, float] | None = None,
        class_names: Sequence[str] | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs=inputs, outputs=scores, **kwargs)
        self.dtype_policy = keras.dtype_policies.get(dtype)
        self.num_classes = int(scores.shape[-1])
        #: One label, several labels or several objects.
        self.task = task or OneLabel()
        if self.objects > self.num_classes:
            raise ValueError(
                f"`objects` cannot exceed the {self.num_classes} classes. "
                f"Received: objects={self.objects}"
            )
        self.class_names = class_names
        #: How image files become inputs. It is saved and exported with the model.
        self.contract = InputContract(tuple(inputs.shape[1:]), value_range)
        #: The preset whose optimizer `compile()` gives, or `None` for the paper's.
        self.preset: str | None = None
        #: The arguments that `compile` chose by itself, and so a run may choose again.
        self.automatic_arguments = ""
        #: Whether the loss and the metrics get one-hot rows, even for class numbers.
        self.has_label_rows = False
        self._calibration: Calibration | None = None
        self._automatic_steps: AutomaticSteps | None = None
        self._repeated_calls = RepeatedCalls()

    @property
    def multi_label(self) -> bool:
        """Whether a sample may have several classes."""
        return self.task.multi_label

    @property
    def objects(self) -> int:
        """The number of objects in every sample."""
        return self.task.objects

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The lowest and highest input value, or `None` if there are no bounds."""
        return self.contract.value_range

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if names were given."""
        return None if self._class_names is None else list(self._class_names)

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and (isinstance(names, str) or len(names) != self.num_classes):
            raise ValueError(
                f"`class_names` must list one name for each of the {self.num_classes} "
                f"classes. Received: class_names={names!r}"
            )
        self._class_names = None if names is None else tuple(map(str, names))

    @property
    def image_shape(self) -> Shape:
        """The shape to which image files are resized."""
        return self.contract.image_shape

    @property
    def channel_scale(self) -> ChannelScale | None:
        """The layer that scales the input's channels, if there is one."""
        return next((x for x in _compat.all_layers(self) if isinstance(x, ChannelScale)), None)

    def present(self, scores: Tensor) -> Tensor:
        """Return the model's answer to `scores`, as a boolean for each sample and class."""
        return self.task.present(scores)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_inference = len(args) == 1 and kwargs in ({}, {"training": False})
        if is_inference and self._repeated_calls.may_use_graph(self, args[0]):
            return ops.convert_to_tensor(super().predict_on_batch(args[0]))
        return super().__call__(*args, **kwargs)

    # Training.

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = "auto",
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Configure the model for training. Without arguments, as in the paper or the preset.

        Args:
            optimizer: By default Adam, with a learning rate that decays exponentially from 0.001,
                or from less if more values are routed to each capsule than in the paper's network.
                A model of `from_preset` or `from_backbone` gets the optimizer of a run.
            loss: The loss on the scores: by default `MarginLoss()` for capsules, and cross-entropy
                for a `Baseline`. A decoder's reconstruction loss is added to it.
            metrics: By default accuracy, and for a multi-label model also the micro-averaged F1.
                With several `objects`, the share of samples and of objects that are right.
            steps_per_execution: By default 1 on a CPU. On a GPU, `fit` takes up to 32 steps in
                each call, unless a callback of your own follows the batches.
            loss_weights, weighted_metrics, run_eagerly, jit_compile, auto_scale_loss: As in
                `keras.Model.compile`.
        """
        given = {"optimizer": optimizer, "loss": loss, "metrics": metrics}
        self.automatic_arguments = " ".join(name for name in given if given[name] == "auto")
        if optimizer == "auto":
            optimizer = schedules.default_optimizer(self, self.preset)
        self._automatic_steps = AutomaticSteps() if steps_per_execution == "auto" else None
        steps_per_execution = 1 if self._automatic_steps else steps_per_execution
        self._start_tracking()
        super().compile(
            optimizer,
            self._default_loss() if loss == "auto" else loss,
            loss_weights,
            for_any_labels(self.task.metrics() if metrics == "auto" else metrics),
            for_any_labels(weighted_metrics),
            run_eagerly,
            steps_per_execution,
            jit_compile,
            auto_scale_loss,
        )
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            replicas.require_one_for_float16(replicas.count())

    def _default_loss(self) -> Any:
        return self.task.plain_loss()

    @property
    def loss_in_words(self) -> str:
        """What `compile()` trains on, for a report."""
        return self.task.loss_in_words

    def _start_tracking(self) -> None:
        """Make the metrics that log the parts of the loss. An outer model would log them too."""

    def get_compile_config(self) -> dict[str, Any]:
        config = dict(super().get_compile_config() or {})
        if self._automatic_steps:  # The machine that loads the model chooses again.
            config.pop("steps_per_execution", None)
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Return the loss of a batch."""
        loss = self._compiled_loss(x, y, y_pred, sample_weight, training)
        return replicas.weigh_by_share(loss, y_pred) if training else loss

    def _compiled_loss(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor, training: bool
    ) -> Tensor:
        """Return the loss that `compile` set, with the penalties of any regularizers."""
        if y is None:
            raise ValueError("Training and evaluation need labels: pass (x, y).")
        if not self.compiled:
            raise ValueError("Call `compile()` first: it sets the loss.")
        return super().compute_loss(x, self._labels(y), y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        metrics = super().compute_metrics(x, self._labels(y), y_pred, sample_weight)
        return replicas.reducible(metrics)

    def _labels(self, y: Any) -> Tensor:
        return (label_rows if self.has_label_rows else labels_of)(y, self.num_classes)

    # Keras's methods, after a check of their data.

    @property
    def _check_data(self) -> InputChecks:
        return InputChecks(self.contract.shape, self.value_range, self.num_classes)

    @functools.wraps(keras.Model.fit)
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        x, class_weight, sample_weight = self._for_training(x, y, class_weight, sample_weight)
        if isinstance(validation_data, list | tuple):
            self._check_data(*validation_data[:2])
        elif validation_data is not None:
            validation_data = self._check_data(validation_data)
        if self.compiled:
            callbacks = schedules.callbacks_for(self.optimizer, callbacks)
            if not ops.convert_to_numpy(self.optimizer.iterations):
                x = self._adapted_to(x, y)
        with self._taking(steps_per_call(self, callbacks, (steps_per_epoch, validation_steps))):
            return super().fit(
                x,
                y,
                batch_size,
                epochs,
                verbose,
                callbacks,
                validation_split,
                validation_data,
                shuffle,
                class_weight,
                sample_weight,
                initial_epoch,
                steps_per_epoch,
                validation_steps,
                *args,
                **kwargs,
            )

    def _taking(self, steps: int) -> AbstractContextManager[None]:
        """Return a block that takes that many steps a call, unless `compile` got a number."""
        automatic = self._automatic_steps
        return automatic.training(self, steps) if automatic else nullcontext()

    def _exactly(self, steps: int | None) -> AbstractContextManager[None]:
        """Return a block in which `steps` is not rounded up, even for a callback of `fit`."""
        is_rounded = self._automatic_steps and steps and steps % self.steps_per_execution
        return steps_a_call(self, 1) if is_rounded else nullcontext()

    def unadapted_layers(self) -> list[Any]:
        """Return the layers that have yet to `adapt` to the training inputs."""
        return [x for x in _compat.all_layers(self) if not getattr(x, "is_adapted", True)]

    def adapt_to_targets(self, y: np.ndarray) -> None:
        """Take what the model needs to know of the training targets, unless it knows that."""

    def _adapted_to(self, x: Any, y: Any) -> Any:
        """Take the statistics that an untrained model lacks from `fit`'s data, and return its x."""
        for layer in self.unadapted_layers():
            x, batches = first_batches(x)
            layer.adapt(batches)
        if self.task == Numbers():
            x, targets = first_batches(x, part=1) if y is None else (x, [np.asarray(y)])
            self.adapt_to_targets(np.concatenate(targets))
        if head.lacks_statistics(self):
            x, batches = first_batches(x)
            head.standardize_on(self, batches)
        return x

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        x, class_weight, sample_weight = self._for_training(x, y, class_weight, sample_weight)
        with self._taking(1):
            return super().train_on_batch(x, y, sample_weight, class_weight, *args, **kwargs)

    def _for_training(self, x: Any, y: Any, by_class: Any, by_sample: Any) -> tuple[Any, Any, Any]:
        """Return the checked inputs, and the weights of classes and samples for Keras."""
        from keras_capsnet.models.class_weights import has_several_labels, with_sample_weights

        x = self._check_data(x, y)
        if by_class and (self.multi_label or has_several_labels(y)):
            x, by_sample = with_sample_weights(x, y, by_class, by_sample, self.num_classes)
            by_class = None
        self.calibration = None  # It was fitted to the weights that are about to change.
        return x, by_class, by_sample

    @functools.wraps(keras.Model.evaluate)
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        x = self._check_data(x, y)
        with self._exactly(steps):
            return super().evaluate(
                x, y, batch_size, verbose, sample_weight, steps, *args, **kwargs
            )

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(self._check_data(x, y), y, *args, **kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        x = self._check_data(x)
        if has_no_rows(x):
            return no_rows_of(self)
        is_one_batch = isinstance(x, np.ndarray) and x.ndim and len(x) <= (batch_size or 32)
        if not is_one_batch or steps is not None or callbacks or replicas.is_distributed(self):
            with self._exactly(steps):
                return super().predict(x, batch_size, verbose, steps, callbacks)
        # Keras's input pipeline would take ten times as long as one sample does.
        bar = keras.utils.Progbar(1, verbose=1 if verbose == "auto" else verbose)
        scores = super().predict_on_batch(x)
        bar.update(1)
        return scores

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self._check_data(x))

    # Calibration. `calibration.py` has the arithmetic.

    @property
    def calibration(self) -> Calibration | None:
        """What `calibrate` fitted, unless the weights have changed since, by any means."""
        fitted = self._calibration
        if fitted is None or fitted.fitted_to is None:
            return fitted
        return fitted if math.isclose(fitted.fitted_to, self.weight_sum(), rel_tol=1e-9) else None

    @calibration.setter
    def calibration(self, fitted: Calibration | None) -> None:
        self._calibration = fitted and dataclasses.replace(fitted, fitted_to=self.weight_sum())

    def weight_sum(self) -> float:
        """Return a number that changes whenever the weights do."""
        return float(sum(np.abs(weight).sum(dtype="float64") for weight in self.get_weights()))

    def calibrate(self, x: Any, y: Any = None) -> None:
        """Fit `probabilities` and `unfamiliar` on samples that the model was not trained on.

        The result is saved and exported with the model. Other weights discard it.

        Args:
            x: Inputs, as for `predict`. Or batches of (inputs, labels), without `y`.
            y: Integer, one-hot or multi-hot labels.
        """
        if y is None and (not isinstance(x, Iterable) or hasattr(x, "shape")):
            raise ValueError("Calibration needs labels: pass (x, y), or batches that hold both.")
        batches = x if y is None else [(x, y)]
        parts = [(*self._evidence(batch[0]), self._truth(batch[1])) for batch in batches]
        scores, errors, truth = map(np.concatenate, zip(*parts, strict=True))
        self.calibration = Calibration.fit(scores, errors, truth, self.multi_label)

    def probabilities(self, x: Any) -> np.ndarray:
        """Return each class's probability. They sum to 1, unless the model is multi-label."""
        self._require_calibration()
        return self.assess(x)["probabilities"]

    def unfamiliar(self, x: Any) -> np.ndarray:
        """Return, for each input, whether it is unlike 95% of those given to `calibrate`."""
        self._require_calibration()
        return self.assess(x)["unfamiliar"]

    def assess(self, x: Any) -> dict[str, np.ndarray]:
        """Return `scores` and, if calibrated, `probabilities` and `unfamiliar`, in one pass."""
        scores, errors = self._evidence(x)
        found = {"scores": scores}
        calibration = self.calibration
        if calibration and not len(scores):  # Keras takes no maximum of nothing.
            return {**found, "probabilities": scores, "unfamiliar": np.zeros(0, bool)}
        if calibration:
            found["probabilities"] = calibration.probabilities(scores)
            found["unfamiliar"] = calibration.unfamiliar(scores, errors)
        return {name: ops.convert_to_numpy(values) for name, values in found.items()}

    def reconstruction_errors(self, images: Tensor, capsules: Tensor, scores: Tensor) -> Tensor:
        """Return each input's reconstruction error, which is 0 for a model without a decoder."""
        return ops.zeros_like(scores[:, 0])

    def _evidence(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and each input's reconstruction error."""
        scores = self.predict(x, verbose=0)
        return scores, np.zeros(len(scores), "float32")

    def _truth(self, y: Any) -> np.ndarray:
        self._check_data(None, y)
        return np.asarray(ops.convert_to_numpy(label_rows(y, self.num_classes)))

    def _require_calibration(self) -> None:
        if self.calibration is None:
            raise ValueError("Call `calibrate(x, y)` first, with held-out data, after training.")

    # Saving.

    def _dense_layers(self) -> list[keras.Layer]:
        """Return the layers among which `quantize` may have changed some."""
        return list(self.layers)

    def _shared_config(self) -> dict[str, Any]:
        """Return the config of every classifier, with what has changed since it was built."""
        quantized = {
            str(number): layer.dtype_policy.name
            for number, layer in enumerate(self._dense_layers())
            if layer.quantization_mode
        }
        calibration = self.calibration
        optional = {
            "preset": self.preset,
            "quantized": quantized,
            "calibration": calibration and dataclasses.asdict(calibration),
        }
        return {
            "value_range": self.value_range,
            "class_names": self.class_names,
            "multi_label": self.multi_label,
            "objects": self.objects,
            "dtype": self.dtype_policy.name,
            "name": self.name,
            "contract": self.contract.get_config(),
            "format_version": MODEL_FORMAT,
            **{name: value for name, value in optional.items() if value},
        }

    @classmethod
    def from_config(cls: type[Model], config: dict[str, Any], custom_objects: Any = None) -> Model:
        config = dict(config)
        if config.pop("format_version", 1) > MODEL_FORMAT:
            raise ValueError("This model was saved by a newer keras_capsnet. Upgrade to load it.")
        contract = config.pop("contract", {})
        preset = config.pop("preset", None)
        calibration = config.pop("calibration", None)
        quantized = config.pop("quantized", {})
        for name, value in config.items():
            if isinstance(value, dict) and name not in ("activation", "dtype"):  # A layer.
                config[name] = keras.saving.deserialize_keras_object(value, custom_objects)
                head.refreeze(config[name])

        model = cls(**config)
        model.contract = model.contract.with_config(contract)
        model.preset = preset
        model._calibration = calibration and Calibration(**calibration)  # Weights come later.
        for number, policy in quantized.items():
            layer = model._dense_layers()[int(number)]
            if not layer.quantization_mode:
                layer.dtype_policy = policy
        return model


def graph_of(role: str, network: Any, returns: str) -> tuple[Tensor, Tensor]:
    """Return the symbolic input and output of a user's model, which `returns` a shape like that."""
    if not isinstance(network, keras.Model):
        raise ValueError(f"`{role}` must be a Keras model. Received: {network!r}")
    if getattr(network, "inputs", None):
        inputs, outputs = network.inputs, network.outputs
    elif shape := (network.get_build_config() or {}).get("input_shape"):  # A subclassed model.
        inputs = [keras.Input(shape[1:])]
        outputs = keras.tree.flatten(network(inputs[0]))
    else:
        raise ValueError(
            f"`{role}` does not know its input's shape. Begin it with a `keras.Input`."
        )
    shapes = [tuple(each.shape) for each in outputs]
    rank = len(returns.split(","))
    if len(inputs) > 1 or len(shapes) != 1 or len(shapes[0]) != rank or None in shapes[0][1:]:
        raise ValueError(
            f"`{role}` must take one input, and return {returns}. Received: a model of "
            f"{len(inputs)} input(s) that returns {', '.join(map(str, shapes))}"
        )
    return inputs[0], outputs[0]


def has_no_rows(x: Any) -> bool:
    """Return whether `x` is an array without samples, on which Keras's `predict` fails."""
    return tuple(getattr(x, "shape", ()))[:1] == (0,)


def no_rows_of(model: keras.Model) -> Any:
    """Return a model's outputs for no samples."""
    return keras.tree.map_structure(
        lambda output: np.zeros([size or 0 for size in output.shape], "float32"), model.output
    )


def class_names(model: Classifier) -> list[str]:
    """Return a model's class names, or else its class numbers as text."""
    return model.class_names or [str(number) for number in range(model.num_classes)]


def copy_of(model: Model, **overrides: Any) -> Model:
    """Return an uncompiled model with the same weights, and perhaps other arguments."""
    copy = type(model).from_config({**model.get_config(), **overrides})
    copy.set_weights(model.get_weights())
    return copy


def in_float32(model: Model) -> Model:
    """Return an uncompiled copy, which computes in float32 if `model` has mixed precision."""
    if not any(layer.dtype_policy.name.startswith("mixed") for layer in _compat.all_layers(model)):
        return copy_of(model)
    return copy_of(model, **{**with_dtype(model.get_config(), "float32"), "dtype": "float32"})


def with_dtype(config: Any, dtype: Any) -> Any:
    """Return the config of a model or a layer, with every layer set to the policy `dtype`."""
    if isinstance(config, list):
        return [with_dtype(item, dtype) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: with_dtype(value, dtype) for key, value in config.items()}
    policy = keras.dtype_policies.get(dtype)
    if "trainable" in config and "dtype" in config:  # A layer.
        config["dtype"] = policy.name
    elif "batch_shape" in config and keras.backend.is_float_dtype(config["dtype"]):  # An input.
        config["dtype"] = policy.variable_dtype
    return config
