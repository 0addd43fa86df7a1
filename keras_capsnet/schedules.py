"""How the learning rate starts and falls, and the optimizer that a recipe asks for."""

import math
from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import CosineDecay, ExponentialDecay, LearningRateSchedule

from keras_capsnet import _compat
from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.routed import Routed
from keras_capsnet.optimizers import ConvMuon, FusedAdam
from keras_capsnet.recipe import RECIPES, ScheduleRecipe
from keras_capsnet.utils.aliases import Tensor

_PAPER_RATE = 1e-3
_PAPER_PERIOD = 2000

# The paper's class capsules share 1,152 inputs of 8 values among 10 parents.
_PAPER_VALUES_A_PARENT = 1152 * 8 / 10

# A shortened schedule has this many periods of decay, and so ends at 4% of its first rate.
_PERIODS = 80


def starting_rate(model: keras.Model) -> float:
    """Return the paper's rate, or less if a parent capsule sums more values than the paper's do.

    Adam's first steps move every weight by the whole rate, so they move a parent's input in
    proportion to the values routed to it. With few classes or large pictures, that would carry
    every length to 1, where squashing leaves no gradient, and the model would stay at chance.
    """
    most = _PAPER_VALUES_A_PARENT
    for layer in _compat.all_layers(model):
        if isinstance(layer, CapsuleLayer) and layer.built:
            parents, _, _, input_dim = layer.kernel.shape
            most = max(most, (layer.input_count or TYPICAL_INPUTS) * input_dim / parents)
    return _PAPER_RATE * _PAPER_VALUES_A_PARENT / most


def highest_rate(model: keras.Model, schedule: ScheduleRecipe) -> float:
    """Return the schedule's learning rate for `model`. The paper's decay starts at up to 0.001."""
    if schedule.learning_rate:
        return schedule.learning_rate
    rate = schedule.rate_factor * starting_rate(model)
    return min(rate, _PAPER_RATE) if schedule.decay == "paper" else rate


def shortened_period(steps: int) -> float:
    """Return the period of decay for a schedule that is cut to `steps`."""
    return steps / _PERIODS


def learning_rates(schedule: ScheduleRecipe, rate: float, steps: int, objects: int) -> Any:
    """Return the learning rate of each step, for a run of `steps`, or 0 if that is unknown.

    The authors multiply by 0.96 every 2,000 steps, or 20,000 for overlapping digits. A run that
    outlasts one such period decays fast enough to settle by its end.
    """
    if schedule.decay == "paper" or schedule.decay_steps:
        period: float = _PAPER_PERIOD * (10 if objects > 1 else 1)
        period = min(period, shortened_period(steps)) if steps > _PAPER_PERIOD else period
        return ExponentialDecay(rate, schedule.decay_steps or period, 0.96)
    if not steps:
        return CosineDecay(rate, 1, alpha=1.0)  # It stays at its top.
    if climb := math.floor(schedule.warm_up * steps):
        return CosineDecay(0.0, steps - climb, warmup_target=rate, warmup_steps=climb)
    return CosineDecay(rate, steps)


def scheduled_optimizer(model: keras.Model, schedule: ScheduleRecipe, steps: int) -> Any:
    """Return the optimizer for a run of `steps`."""
    rate, objects = highest_rate(model, schedule), getattr(model, "objects", 1)
    return _optimizer(model, schedule, learning_rates(schedule, rate, steps, objects))


def default_optimizer(model: keras.Model, preset: str | None) -> Any:
    """Return the optimizer of `compile()`: a preset's, or else the paper's."""
    if preset not in RECIPES:
        return scheduled_optimizer(model, ScheduleRecipe(), steps=0)
    schedule = RECIPES[preset].schedule
    rates = PresetRates(
        highest_rate(model, schedule), schedule.decay, schedule.warm_up, model.objects
    )
    return _optimizer(model, schedule, rates)


def _optimizer(model: keras.Model, schedule: ScheduleRecipe, rates: Any) -> keras.Optimizer:
    weight_decay = schedule.weight_decay or None
    if schedule.optimizer == "adam":
        return FusedAdam(rates, weight_decay=weight_decay)
    routed = [layer.name for layer in _compat.all_layers(model) if isinstance(layer, Routed)]
    return ConvMuon(rates, weight_decay=weight_decay, exclude_layers=routed)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PresetRates(LearningRateSchedule):
    """A preset's learning rates, whose length each `fit` sets: `steps` from the step `start`."""

    def __init__(
        self, rate: float, decay: str, warm_up: float, objects: int, start: int = 0, steps: int = 0
    ) -> None:
        self._config = {"rate": rate, "decay": decay, "warm_up": warm_up, "objects": objects}
        self._start = start
        self._rates = learning_rates(
            ScheduleRecipe(decay=decay, warm_up=warm_up), rate, steps, objects
        )

    def __call__(self, step: Tensor) -> Tensor:
        return self._rates(ops.cast(step, "float32") - self._start)

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)  # Without the length, which ends with its `fit`.


class _SpanningFit(keras.callbacks.Callback):
    """Stretches an optimizer's `PresetRates` over the steps of one `fit`."""

    def __init__(self, optimizer: keras.Optimizer, config: dict[str, Any]) -> None:
        super().__init__()
        self.optimizer, self.config, self.has_begun = optimizer, config, False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.has_begun and (steps := self.params["steps"]):
            start = int(self.optimizer.iterations.numpy()) - epoch * steps
            self._use(PresetRates(**self.config, start=start, steps=self.params["epochs"] * steps))
        self.has_begun = True

    def on_train_end(self, logs: Any = None) -> None:
        self._use(PresetRates(**self.config))

    def _use(self, rates: PresetRates) -> None:
        self.optimizer.learning_rate = rates
        self.model.make_train_function(force=True)


def callbacks_for(optimizer: Any, callbacks: Any) -> Any:
    """Return `fit`'s callbacks, with any that the optimizer's schedule needs.

    Raise now if one of them would later try to set a learning rate that follows a schedule.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(rates := optimizer.get_config()["learning_rate"], dict):
        return callbacks
    listed = list(filter(None, keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))))
    setters = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)
    if setter := next((each for each in listed if isinstance(each, setters)), None):
        raise ValueError(
            f"{type(setter).__name__} sets the learning rate, but the optimizer's rate "
            "follows a schedule, as that of `compile()` does by default. Compile with a plain "
            "learning rate: `model.compile(keras.optimizers.Adam(0.001))`."
        )
    if rates["class_name"] != PresetRates.__name__:
        return callbacks
    return [_SpanningFit(optimizer, rates["config"]), *listed]
