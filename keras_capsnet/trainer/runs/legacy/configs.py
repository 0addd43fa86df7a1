"""An older config.json in today's form."""

from collections.abc import Mapping
from typing import Any

from keras_capsnet.models.classifier import Classifier
from keras_capsnet.version import RUN_FORMAT

# Format 1 stored a preset's name, and looked these up in the table of its day.
_SCENES_OF_1 = {"multimnist": "pairs", "affnist": "placed", "affine": "placed"}

_WARM_UPS_OF_COSINES_OF_1 = {"photos": 0.0, "compact": 0.1, "affine": 0.1}

# What a run did in the releases that did not store a field, or stored null for it.
_UNSTORED = {
    **dict.fromkeys(("data_dir", "label_separator", "file_column", "label_column"), ""),
    **dict.fromkeys(("split_column", "group_column", "test_set", "pattern"), ""),
    **dict.fromkeys(("model", "backbone", "init_from", "kind", "masks", "ignore_value"), ""),
    **{"task": "classification", "mask_values": "classes"},
    **dict.fromkeys(("window", "hop"), 0),
    "columns": [],
    **dict.fromkeys(("bit_depth", "folds", "cut_out", "epoch_steps", "patience", "min_steps"), 0),
    **dict.fromkeys(("routings", "reconstruction_weight", "conv_filters", "primary_types"), 0),
    **dict.fromkeys(("warp", "contrast", "brightness", "noise", "untouched", "stop_at"), 0.0),
    **dict.fromkeys(("decay_steps", "weight_decay"), 0.0),
    **dict.fromkeys(("ignore_groups", "flip", "reflect", "scale_primary", "class_bias"), False),
    **dict.fromkeys(("keep_best", "fine_tune", "no_report", "no_test"), False),
    **{"classes": [], "test_pairs": 1, "router": "dynamic", "backbone_pixels": "auto"},
    **{"fine_tune_epochs": 3, "fine_tune_rate": 2e-5, "optimizer": "adam", "rate_factor": 1.0},
}

_CROPS = {"cifar10": 8, "cifar10-authors": 8, "smallnorb": 16}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed config.json, of any format up to today's, in today's."""
    if (version := config["format_version"]) >= RUN_FORMAT:
        return config
    settings = {name: value for name, value in config["settings"].items() if value is not None}
    preset = settings["preset"].removesuffix("-cnn")  # A baseline was a preset of its own.
    unstored = {
        **_UNSTORED,
        "baseline": preset != settings["preset"],
        "crop": _CROPS.get(preset, 0),
    }
    unstored["capsule_dim"] = config["model"].get("capsule_dim", 16 if unstored["baseline"] else 0)
    if version == 1:
        unstored["scene"] = _SCENES_OF_1.get(preset, "")
        unstored["decay"] = "cosine" if preset in _WARM_UPS_OF_COSINES_OF_1 else "paper"
        unstored["warm_up"] = _WARM_UPS_OF_COSINES_OF_1.get(preset, 0.0)
    settings = {**unstored, **settings, "preset": preset}
    layout = config.get("layout")
    model = config["model"]
    if version <= 2:
        contract = {"object_size": settings["image_size"]} if settings["scene"] == "placed" else {}
        model = {**model, "contract": contract}
    has_masks = bool(layout and layout.get("masks"))
    keeps_start = any(settings[name] for name in ("folds", "backbone", "model"))
    return {
        **config,
        "settings": settings,
        "model": model,
        "data": {"old_layout": layout, "old_fingerprint": config["data_fingerprint"]},
        "keeps_start": keeps_start or has_masks or bool(layout and settings["baseline"]),
    }


def with_contract(
    model: Classifier, facts: Mapping[str, Any], config: Mapping[str, Any]
) -> Classifier:
    """Return a run's model. Before format 3, only the run's `config` of it knew its contract."""
    if facts.get("old_layout", True) is None:
        model.contract = model.contract.with_config(config["contract"])
    return model
