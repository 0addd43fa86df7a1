"""What capsule networks and plain CNNs share: classes, `compile`, the loss and input checks."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from keras_capsnet.metrics import THRESHOLD, CapsuleAccuracy, ObjectAccuracy, for_any_labels
from keras_capsnet.models import head, replicas
from keras_capsnet.models.calibration import Calibration
from keras_capsnet.models.class_weights import with_sample_weights
from keras_capsnet.models.confidence import Calibratable
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.input_checks import InputChecks, require_settable_rate
from keras_capsnet.ops.labels import labels_of
from keras_capsnet.optimizers import FusedAdam, paper_decay, paper_period, starting_rate
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Tensor
from keras_capsnet.version import MODEL_FORMAT

Model = TypeVar("Model", bound="Classifier")

# What `keras.Model` takes beside a graph.
_KERAS_ARGUMENTS = ("name", "trainable")

# The arguments of the subclasses that may be layers.
_PARTS = ("network", "encoder", "backbone", "router", "decoder", "augmentation")


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method of `keras.Model` that first checks its data and its callbacks."""

    @functools.wraps(method)
    def checked(self: "Classifier", *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(method).bind(self, *args, **kwargs)
        given = call.arguments
        given["x"] = self._check_data(given.get("x"), given.get("y"))
        if isinstance(validation := given.get("validation_data"), list | tuple):
            self._check_data(*validation[:2])
        elif validation is not None:
            given["validation_data"] = self._check_data(validation)
        if given.get("class_weight") and (self.multi_label or _has_several_labels(given.get("y"))):
            given.update(with_sample_weights(given, self.num_classes))
        if method is keras.Model.fit and self.compiled:
            require_settable_rate(self.optimizer, given.get("callbacks"))
        if method in (keras.Model.fit, keras.Model.train_on_batch):
            self.calibration = None  # It was fitted to the weights that are about to change.
        return method(*call.args, **call.kwargs)

    return checked


def _has_several_labels(y: Any) -> bool:
    return np.ndim(y) == 2 and bool(((np.asarray(y) == 1).sum(axis=1) > 1).any())


class Classifier(Calibratable):
    """A model with one score from 0 to 1 for each class. `CapsuleModel` documents the arguments."""

    def __init__(
        self,
        inputs: Tensor,
        scores: Tensor,
        value_range: tuple[float, float] | None,
        class_names: Sequence[str] | None,
        multi_label: bool,
        objects: int,
        policy: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs=inputs, outputs=scores, **kwargs)
        self.dtype_policy = policy
        self.num_classes = int(scores.shape[-1])
        self.objects = arguments.positive_int("objects", objects)
        if self.objects > self.num_classes:
            raise ValueError(
                f"`objects` cannot exceed the {self.num_classes} classes. Received: {objects=}"
            )
        self.multi_label = bool(multi_label) or self.objects > 1
        self.class_names = class_names
        #: How picture files become inputs. It is saved and exported with the model.
        self.contract = InputContract(tuple(inputs.shape[1:]), value_range)

    @property
    def _check_data(self) -> InputChecks:
        return InputChecks(self.contract.shape, self.value_range, self.num_classes)

    @classmethod
    def _refuse_unknown(cls, given: Mapping[str, Any]) -> None:
        """Raise for a misspelt argument, which Keras would ignore."""
        known = [*inspect.signature(cls.__init__).parameters, *_KERAS_ARGUMENTS]
        arguments.require_known(cls.__name__, given, known)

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
    def picture_shape(self) -> Shape:
        """The shape to which picture files are resized."""
        return self.contract.picture_shape

    def present(self, scores: Tensor) -> Tensor:
        """Return the model's answer to `scores`, as a boolean for each sample and class."""
        if (self.multi_label and self.objects == 1) or self.num_classes == 1:
            return ops.greater(scores, THRESHOLD)
        best = ops.expand_dims(ops.top_k(scores, self.objects)[1], -1)
        return ops.any(ops.equal(best, ops.arange(self.num_classes, dtype="int32")), axis=1)

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = "auto",
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Configure the model for training. Without arguments, as in the paper.

        Args:
            optimizer: By default Adam, with a rate that decays exponentially from 0.001, or from
                less if more values are routed to each capsule than in the paper's network.
            loss: The loss on the scores: by default `MarginLoss()` for capsules, and cross-entropy
                for a `Baseline`. A decoder's reconstruction loss is added to it.
            metrics: By default accuracy, and for a multi-label model also the micro-averaged F1.
                With several `objects`, the share of samples and of objects that are right.
            loss_weights, weighted_metrics, run_eagerly, steps_per_execution, jit_compile,
                auto_scale_loss: As in `keras.Model.compile`.
        """
        if optimizer == "auto":
            rate = paper_decay(starting_rate(self), paper_period(self.objects))
            optimizer = FusedAdam(rate)
        self._start_tracking()
        super().compile(
            optimizer,
            self._default_loss() if loss == "auto" else loss,
            loss_weights,
            self._default_metrics() if metrics == "auto" else for_any_labels(metrics),
            for_any_labels(weighted_metrics),
            *(run_eagerly, steps_per_execution, jit_compile, auto_scale_loss),
        )
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            replicas.require_one_for_float16(replicas.count())

    def _default_loss(self) -> Any:
        raise NotImplementedError

    def _default_metrics(self) -> list[keras.Metric]:
        if self.objects > 1:
            return [CapsuleAccuracy(), ObjectAccuracy()]
        if self.multi_label:
            return [CapsuleAccuracy(THRESHOLD), keras.metrics.F1Score("micro", THRESHOLD, "f1")]
        return [CapsuleAccuracy()]

    def _start_tracking(self) -> None:
        """Make the metrics that log the parts of the loss. An outer model would log them too."""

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
        """Return the whole loss of a batch: the compiled one, any penalties and reconstruction."""
        if y is None:
            raise ValueError("Training and evaluation need labels: pass (x, y).")
        if not self.compiled:
            raise ValueError("Call `compile()` first: it sets the loss.")
        labels = labels_of(y, self.num_classes)
        loss = super().compute_loss(x, labels, y_pred, sample_weight, training)
        loss = self._with_other_losses(loss, x, y, y_pred, sample_weight, training)
        return replicas.weigh_by_share(loss, ops.shape(y_pred)[0]) if training else loss

    def _with_other_losses(
        self, loss: Tensor, x: Tensor, y: Tensor, lengths: Tensor, weights: Tensor, training: bool
    ) -> Tensor:
        return loss

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        labels = labels_of(y, self.num_classes)
        return replicas.reducible(super().compute_metrics(x, labels, y_pred, sample_weight))

    fit = _checking(keras.Model.fit)
    evaluate = _checking(keras.Model.evaluate)
    predict = _checking(keras.Model.predict)
    train_on_batch = _checking(keras.Model.train_on_batch)
    test_on_batch = _checking(keras.Model.test_on_batch)
    predict_on_batch = _checking(keras.Model.predict_on_batch)

    def _dense_layers(self) -> list[keras.Layer]:
        """Return the layers among which `quantize` may have changed some, outside a backbone."""
        return list(self.layers)

    def _shared_config(self) -> dict[str, Any]:
        """Return the config of every classifier, with what has changed since it was built."""
        quantized = {
            str(number): layer.dtype_policy.name
            for number, layer in enumerate(self._dense_layers())
            if layer.quantization_mode
        }
        return {
            "value_range": self.value_range,
            "class_names": self.class_names,
            "dtype": self.dtype_policy.name,
            "name": self.name,
            "contract": self.contract.get_config(),
            "format_version": MODEL_FORMAT,
            **({"quantized": quantized} if quantized else {}),
            **({"calibration": dataclasses.asdict(fitted)} if (fitted := self.calibration) else {}),
        }

    @classmethod
    def from_config(cls: type[Model], config: dict[str, Any], custom_objects: Any = None) -> Model:
        config = dict(config)
        quantized, calibration = config.pop("quantized", {}), config.pop("calibration", None)
        if config.pop("format_version", 1) > MODEL_FORMAT:
            raise ValueError("This model was saved by a newer keras_capsnet. Upgrade to load it.")
        contract = config.pop("contract", {})
        for name in filter(lambda name: isinstance(config.get(name), dict), _PARTS):
            config[name] = keras.saving.deserialize_keras_object(config[name], custom_objects)
            head.refreeze(config[name])
        model = cls(**config)
        model.contract = model.contract.with_config(contract)
        model._calibration = calibration and Calibration(**calibration)  # Weights come later.
        for number, policy in quantized.items():
            model._dense_layers()[int(number)].dtype_policy = policy
        return model


def graph_of(role: str, network: Any, returns: str) -> tuple[Tensor, Tensor]:
    """Return the symbolic input and output of a user's model, which `returns` a shape like that."""
    if not isinstance(network, keras.Model):
        raise ValueError(f"`{role}` must be a Keras model. Received: {network!r}")
    if inputs := getattr(network, "inputs", None):
        outputs = network.outputs
    elif shape := (network.get_build_config() or {}).get("input_shape"):  # A subclassed model.
        inputs = [keras.Input(shape[1:])]
        outputs = keras.tree.flatten(network(inputs[0]))
    else:
        raise ValueError(
            f"`{role}` does not know its input's shape. Begin it with a `keras.Input`."
        )
    shapes = [tuple(each.shape) for each in outputs]
    if (
        len(inputs) > 1
        or [len(x) for x in shapes] != [returns.count(",") + 1]
        or None in shapes[0][1:]
    ):
        raise ValueError(
            f"`{role}` must take one input, and return {returns}. Received: a model of "
            f"{len(inputs)} input(s) that returns {', '.join(map(str, shapes))}"
        )
    return inputs[0], outputs[0]


def class_names(model: Classifier) -> list[str]:
    """Return a model's class names, or else its class numbers as text."""
    return model.class_names or [str(number) for number in range(model.num_classes)]


def copy_of(model: Model, **overrides: Any) -> Model:
    """Return an uncompiled model with the same weights, and perhaps other arguments."""
    copy = type(model).from_config({**model.get_config(), **overrides})
    copy.set_weights(model.get_weights())
    return copy
