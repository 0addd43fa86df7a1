"""A network without capsules, with all that a run needs of a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsnet.models import head, sizing
from keras_capsnet.models.capsnet import CapsuleModel, preset_network
from keras_capsnet.models.classifier import Classifier, graph_of
from keras_capsnet.tasks import task_for
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Arguments, Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Baseline(Classifier):
    """A plain classifier to compare capsules with. It trains on the cross-entropy.

    Args:
        network: An untrained capsule model, or a preset's name, for a CNN with as many parameters
            as that has without its decoder. `"mnist"`, `"multimnist"` and `"affnist"` give the
            paper's CNNs. Or any Keras classifier. Logits become probabilities.
        input_shape: For a preset. By default its own.
        num_classes: For a preset. By default its own.
        algorithm: For a preset, as in `CapsNet`.
        max_parameters: For a preset, as in `CapsNet`.
        value_range: As in `CapsuleModel`. A capsule model brings its own, as it does the next four.
        class_names: As in `CapsuleModel`.
        multi_label: As in `CapsuleModel`.
        objects: As in `CapsuleModel`.
        dtype: A dtype policy or its name.

    Example:

    >>> kc.Baseline("multimnist").count_params()
    24563978
    """

    def __init__(
        self,
        network: str | keras.Model,
        input_shape: Shape | None = None,
        num_classes: int | None = None,
        *,
        algorithm: str = "auto",
        max_parameters: int | None = sizing.MAX_PARAMETERS,
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        objects: int = 1,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        from keras_capsnet.models.cnns import without_capsules
        from keras_capsnet.models.paper_cnns import PAPER_CNNS, paper_cnn

        arguments.require_keywords(Baseline, kwargs)
        bounds = arguments.bounds(value_range)
        preset = None
        if isinstance(network, str):
            preset = network
            sizes = {
                "input_shape": input_shape,
                "num_classes": num_classes,
                "objects": None if objects == 1 else objects,
            }
            given: Arguments = {name: size for name, size in sizes.items() if size is not None}
            given.update(
                algorithm=algorithm,
                max_parameters=max_parameters,
                value_range=bounds,
                multi_label=multi_label,
                dtype=dtype,
            )
            if preset in PAPER_CNNS:
                network, objects = paper_cnn(preset, **given)
            else:
                network = preset_network(preset, decoder=False, **given)
        elif input_shape or num_classes:
            raise ValueError("A model has its own `input_shape` and `num_classes`. Leave them out.")

        task = task_for(multi_label, objects)
        contract = None
        if isinstance(network, CapsuleModel):
            is_other_task = task not in (task_for(), network.task)
            if not preset and (is_other_task or bounds not in ((0, 1), network.value_range)):
                raise ValueError(
                    "A capsule model has its own `value_range`, `multi_label` and `objects`. "
                    "Give them to that."
                )
            task = network.task
            dtype = network.dtype_policy
            contract = network.contract
            preset = network.preset or preset
            if class_names is None:
                class_names = network.class_names
            network = without_capsules(network)

        inputs, scores = graph_of("network", network, "(batch, classes)")
        scores = as_probabilities(network, scores, task.activation)
        super().__init__(inputs, scores, task, bounds, class_names, dtype, **kwargs)
        self.contract = contract or self.contract
        self.preset = preset

    @property
    def backbone(self) -> keras.Layer | None:
        """The pretrained network below the other layers, if there is one."""
        return head.pretrained_in(self)

    def on_features(self, first: keras.Layer, shape: Shape) -> "Baseline":
        """Return a copy of all that follows the backbone, behind the layer `first`."""
        network = head.after_backbone(self, first, shape)
        return self.from_config({**self._shared_config(), "network": network, "value_range": None})

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name=f"{self.name}_network")
        return {
            "network": keras.saving.serialize_keras_object(graph),
            "crop_from": self.contract.crop_from,
            **self._shared_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Baseline":
        from keras_capsnet.models.migrations import migrated_baseline

        config = migrated_baseline(config)
        frame = config.pop("crop_from", None)
        model = super().from_config(config, custom_objects)
        model.contract = dataclasses.replace(model.contract, crop_from=frame and tuple(frame))
        return model


def as_probabilities(network: keras.Model, scores: Tensor, activation: str) -> Tensor:
    """Return a network's output `scores`, after `activation` if they are logits."""
    own = last_activation(network)
    if activation == "sigmoid" and own == "softmax":
        raise ValueError("With several labels a sample, end the network in a sigmoid.")
    if own not in ("softmax", "sigmoid"):
        scores = keras.layers.Activation(activation, dtype="float32")(scores)
    return scores


def last_activation(network: keras.Model) -> str:
    """Return the name of the last layer's activation, or else of its kind, in lower case."""
    last = network
    while inside := getattr(last, "operations", None) or getattr(last, "layers", None):
        last = inside[-1]
    return str(getattr(getattr(last, "activation", last), "__name__", type(last).__name__)).lower()
