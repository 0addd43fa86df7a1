"""Bringing the config.json of an older release up to today's format, in memory."""

from typing import Any

# Format 1 stored a preset's name, and looked these up in the table of its day.
_SCENES_OF_1 = {"multimnist": "pairs", "affnist": "placed", "affine": "placed"}
_WARM_UPS_OF_COSINES_OF_1 = {"photos": 0.0, "compact": 0.1, "affine": 0.1}

# What a missing or null setting meant in format 1, where today's default does not say it.
_UNSET_IN_1 = {"flip": False, "warp": 0.0, "weight_decay": 0.0, "ignore_groups": True}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed config.json, of any format up to today's, in today's."""
    if config["format_version"] == 1:
        config = {**config, "settings": _settings_of_1(config["settings"])}
    return config


def _settings_of_1(settings: dict[str, Any]) -> dict[str, Any]:
    family = settings["preset"].removesuffix("-cnn")
    return {
        **_UNSET_IN_1,
        **{name: value for name, value in settings.items() if value is not None},
        "scene": _SCENES_OF_1.get(family, ""),
        "decay": "cosine" if family in _WARM_UPS_OF_COSINES_OF_1 else "paper",
        "warm_up": _WARM_UPS_OF_COSINES_OF_1.get(family, 0.0),
    }
