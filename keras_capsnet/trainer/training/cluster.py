"""The devices and machines that train together."""

import json
import os
import platform
import shutil
from contextlib import suppress
from typing import Any

import tensorflow as tf

from keras_capsnet.errors import UserError


class Cluster:
    """One device, several, or the workers that `TF_CONFIG` lists.

    Make it before TensorFlow computes anything: its devices are fixed from then on.
    """

    def __init__(self, devices: int) -> None:
        self.workers = worker_count()
        self.is_chief = is_chief()
        if self.workers > 1:
            if devices > 1:
                raise UserError("With TF_CONFIG each worker uses all its GPUs. Drop `devices`.")
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        elif devices > 1:
            self.strategy = tf.distribute.MirroredStrategy(_local_devices(devices))
        else:
            self.strategy = tf.distribute.get_strategy()
        self.replicas = int(self.strategy.num_replicas_in_sync)
        self._gather = tf.function(self._gather_in_graph, autograph=False)

    def describe(self) -> str:
        """Name what the run computes on, and point out a GPU that it cannot use."""
        gpus = tf.config.list_physical_devices("GPU")
        local = self.replicas // self.workers
        machines = f", on each of {self.workers} machines" if self.workers > 1 else ""
        if gpus:
            name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
            idle = f" `devices={len(gpus)}` would use all of them." if local < len(gpus) else ""
            return f"Device: {local} of {len(gpus)} GPU(s), {name}{machines}.{idle}"
        text = f"Device: CPU{machines}."
        if local > 1:
            text += f" There is no GPU, so `devices` cuts the CPU into {local}. That is no faster."
        if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            text += " This machine has an NVIDIA driver, but TensorFlow sees no GPU. To use one, "
            if platform.system() == "Windows":
                text += "work in WSL2: TensorFlow has no GPU build for Windows itself."
            else:
                text += 'install the gpu extra: pip install ".[gpu]"'
        return text

    def gather(self, value: int) -> list[int]:
        """Wait for all workers, and return the value that each of their replicas gave."""
        if self.workers == 1:
            return [value]
        return list(self._gather(tf.constant([value], tf.float64)).numpy().astype(int))

    def leave(self) -> None:
        """Wait until all workers are done. One that left early would bring the chief down."""
        self.gather(0)
        # A worker may exit before another has fetched its value. That may only cost a spare one.
        with suppress(tf.errors.OpError):
            self.gather(0)

    def _gather_in_graph(self, value: Any) -> Any:
        return self.strategy.gather(self.strategy.run(tf.identity, [value]), axis=0)


def is_chief() -> bool:
    """Return whether this process is the one that writes."""
    cluster, task = _tf_config()
    return not cluster or task == ("chief" if "chief" in cluster else "worker", 0)


def worker_count() -> int:
    """Return the number of machines that `TF_CONFIG` lists, or 1."""
    return sum(map(len, _tf_config()[0].values())) or 1


def _tf_config() -> tuple[dict[str, list[str]], tuple[str, int] | None]:
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = json.loads(text)
        if not config.get("cluster"):
            return {}, None
        cluster = config["cluster"]
        kind = config["task"]["type"]
        index = config["task"]["index"]
        if set(cluster) <= {"chief", "worker"} and 0 <= int(index) < len(cluster[kind]):
            return cluster, (kind, int(index))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(
        'TF_CONFIG must be JSON like {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
        f'"task": {{"type": "worker", "index": 0}}}}. Received: {text}'
    )


def _local_devices(count: int) -> list[str]:
    """Return that many GPUs, or on a machine without any, that many parts of the CPU."""
    gpus = tf.config.list_physical_devices("GPU")
    if 0 < len(gpus) < count:
        raise UserError(f"`devices` is {count}, but TensorFlow sees only {len(gpus)} GPU(s).")
    if not gpus:
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return [f"{'GPU' if gpus else 'CPU'}:{index}" for index in range(count)]
