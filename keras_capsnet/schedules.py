"""How the learning rate starts and falls, and the optimizer that a recipe asks for."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import keras
from keras import ops
from keras.callbacks import LearningRateScheduler, ReduceLROnPlateau
from keras.optimizers.schedules import CosineDecay, ExponentialDecay, LearningRateSchedule

from keras_capsnet import _compat
from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.routed import Routed
from keras_capsnet.optimizers import ConvMuon, FusedAdam
from keras_capsnet.utils.aliases import Tensor

if TYPE_CHECKING:
    from keras_capsnet.recipe import ScheduleRecipe

_PAPER_RATE = 1e-3
_PAPER_PERIOD = 2000

# The paper's class capsules share 1,152 inputs of 8 values among 10 parents.
_PAPER_VALUES_A_PARENT = 1152 * 8 / 10

# A shortened schedule has this many periods of decay, and so ends at 4% of its first rate.
_PERIODS = 80


def starting_rate(model: keras.Model) -> float:
    """Return the paper's rate, or less if a parent capsule sums more values than the paper's do.

    Adam's first steps move every weight by the whole rate, so they move a parent's input in
    proportion to the values routed to it. With few classes or large images, that would carry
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


def learning_rates(
    rate: float,
    decay: str,
    warm_up: float,
    objects: int,
    steps: int,
    decay_steps: float | None = None,
) -> LearningRateSchedule:
    """Return the learning rate of each step, for a run of `steps`, or 0 if that is unknown.

    The authors multiply by 0.96 every 2,000 steps, or 20,000 for overlapping digits. A run that
    outlasts one such period decays fast enough to settle by its end.
    """
    if decay == "paper" or decay_steps:
        period: float = 10 * _PAPER_PERIOD if objects > 1 else _PAPER_PERIOD
        if steps > _PAPER_PERIOD:
            period = min(period, shortened_period(steps))
        return ExponentialDecay(rate, decay_steps or period, 0.96)
    if not steps:
        return CosineDecay(rate, 1, alpha=1.0)  # It stays at its top.
    warm_up_steps = math.floor(warm_up * steps)
    if not warm_up_steps:
        return CosineDecay(rate, steps)
    return CosineDecay(0.0, steps - warm_up_steps, warmup_target=rate, warmup_steps=warm_up_steps)


def scheduled_optimizer(model: keras.Model, schedule: ScheduleRecipe, steps: int) -> Any:
    """Return the optimizer for a run of `steps`."""
    rate = highest_rate(model, schedule)
    objects = getattr(model, "objects", 1)
    rates = learning_rates(
        rate, schedule.decay, schedule.warm_up, objects, steps, schedule.decay_steps
    )
    return _optimizer(model, schedule, rates)


def default_optimizer(model: keras.Model, preset: str | None) -> Any:
    """Return the optimizer of `compile()`: a preset's, or else the paper's."""
    from keras_capsnet.recipe import RECIPES, ScheduleRecipe

    if preset not in RECIPES:
        return scheduled_optimizer(model, ScheduleRecipe(), steps=0)
    schedule = RECIPES[preset].schedule
    rate = highest_rate(model, schedule)
    rates = PresetRates(rate, schedule.decay, schedule.warm_up, model.objects)
    return _optimizer(model, schedule, rates)


def _optimizer(model: keras.Model, schedule: ScheduleRecipe, rates: Any) -> keras.Optimizer:
    weight_decay = schedule.weight_decay or None
    if schedule.optimizer != "muon":
        return FusedAdam(rates, weight_decay=weight_decay)
    routed = [
        layer.name
        for layer in _compat.all_layers(model)
        if isinstance(layer, Routed) or hasattr(layer, "procedure")
    ]
    return ConvMuon(rates, weight_decay=weight_decay, exclude_layers=routed)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PresetRates(LearningRateSchedule):
    """A preset's learning rates, whose length each `fit` sets: `steps` from the step `start`."""

    def __init__(
        self, rate: float, decay: str, warm_up: float, objects: int, start: int = 0, steps: int = 0
    ) -> None:
        self._config = {"rate": rate, "decay": decay, "warm_up": warm_up, "objects": objects}
        self._start = start
        self._rates = learning_rates(rate, decay, warm_up, objects, steps)

    def __call__(self, step: Tensor) -> Tensor:
        return self._rates(ops.cast(step, "float32") - self._start)

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)  # Without the length, which ends with its `fit`.


class _SpanningFit(keras.callbacks.Callback):
    """Stretches an optimizer's `PresetRates` over the steps of one `fit`."""

    def __init__(self, optimizer: keras.Optimizer, config: dict[str, Any]) -> None:
        super().__init__()
        self.optimizer = optimizer
        self.config = config
        self.has_begun = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        steps = self.params["steps"]
        if steps and not self.has_begun:
            start = int(self.optimizer.iterations.numpy()) - epoch * steps
            self._use(PresetRates(**self.config, start=start, steps=self.params["epochs"] * steps))
        self.has_begun = True

    def on_train_end(self, logs: Any = None) -> None:
        self._use(PresetRates(**self.config))

    def _use(self, rates: PresetRates) -> None:
        self.optimizer.learning_rate = rates
        self.model.make_train_function(force=True)


def callback_list(callbacks: Any) -> list[keras.callbacks.Callback]:
    """Return `fit`'s callbacks as a list. They may be `None`, nested or a `CallbackList`."""
    return list(filter(None, keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))))


def callbacks_for(optimizer: Any, callbacks: Any) -> Any:
    """Return `fit`'s callbacks, with any that the optimizer's schedule needs.

    Raise now if one of them would later try to set a learning rate that follows a schedule.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    rates = optimizer.get_config()["learning_rate"]
    if not isinstance(rates, dict):
        return callbacks
    listed = callback_list(callbacks)
    for callback in listed:
        if isinstance(callback, ReduceLROnPlateau | LearningRateScheduler):
            raise ValueError(
                f"{type(callback).__name__} sets the learning rate, but the optimizer's rate "
                "follows a schedule, as that of `compile()` does by default. Compile with a plain "
                "learning rate: `model.compile(keras.optimizers.Adam(0.001))`."
            )
    if rates["class_name"] != PresetRates.__name__:
        return callbacks
    return [_SpanningFit(optimizer, rates["config"]), *listed]
