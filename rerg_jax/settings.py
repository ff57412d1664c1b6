"""From a preset, a workdir's saved settings and the user's changes to the config that a stage runs with."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from rerg_jax.errors import InputError
from rerg_jax.presets import BASE, PRESETS

SERVING_STAGES = ("evaluate", "respond", "chat", "add", "remove", "cases")
_STUDIES = ("experiments", "blind", "benchmark", "scaling")  # each has a group of settings under its own name
# Each stage's module in `stages/`.
STAGES = {
    **dict.fromkeys(("text", "moco", "retrieval", "index", "reuse"), "train"),
    **{stage: stage for stage in ("prepare", *SERVING_STAGES, *_STUDIES, "demo")},
}
_FOR_ONE_CALL = ("stage", "eval", "input", "replace", "ids", "cases", "chat", *_STUDIES)
_FREE_AFTER_TRAINING = (*_FOR_ONE_CALL, "decode", "precision", "data.csv")
_ABOUT_THE_SOURCE = ("data.path", "data.public", "data.csv")
_PATHS = ("data.path", "moco.folder")
_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "reuse.sizes": (1, 2, 3),
    "decode.search": ("greedy", "sample", "beam"),
    "eval.system": ("rerg", "nearest"),
    "eval.protocol": ("store", "pool", "oracle"),
    "optimizer": ("adamw", "adam", "sgd"),
    "schedule": ("cosine", "constant"),
}
_ABOVE_ZERO = (
    "train.batch_size", "evaluations", "learning_rate", "temperature", "width", "embedding", "hidden", "lines",
    "positives", "cases", "context_length", "reply_length", "dense_candidates", "min_dialogues",
)  # fmt: skip


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


_DEFAULTS = _flatten(BASE)


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in _DEFAULTS:
            near = difflib.get_close_matches(name, _DEFAULTS, 1)
            raise InputError(f"there is no setting {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))


def _config(changes: Mapping[str, Any]) -> ConfigDict:
    check_names(changes)
    config = ConfigDict(BASE).lock()
    for name, value in changes.items():
        last = name.rpartition(".")[2]
        try:
            config.update_from_flattened_dict({name: value})
        except TypeError:
            raise InputError(f"{name} is {value!r}: it takes a {type(_DEFAULTS[name]).__name__}") from None
        if (choices := _CHOICES.get(name) or _CHOICES.get(last)) and value not in choices:
            raise InputError(f"{name} is {value!r}: choose from {', '.join(map(str, choices))}")
        above_zero = name.endswith(tuple(f".{ending}" for ending in _ABOVE_ZERO))
        if isinstance(value, int | float) and (value < 0 or (value == 0 and above_zero)):
            raise InputError(f"{name} is {value}: it must be {'above' if above_zero else 'at least'} 0")
    if config.reuse.matching and config.reuse.width % 4:
        raise InputError(f"reuse.width is {config.reuse.width}: with reuse.matching it must be a multiple of 4")
    return config


def whole_numbers(config: ConfigDict, name: str) -> list[int]:
    """A setting that lists numbers, separated by commas."""
    parts = [part.strip() for part in config[name].split(",") if part.strip()]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise InputError(f"{name} is {config[name]!r}: it takes numbers above 0, separated by commas")
    return list(map(int, parts))


def preset_config(preset: str) -> ConfigDict:
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    return _config(PRESETS[preset])


def stage_config(stage: str, preset: str = "") -> ConfigDict:
    """What a file in `configs/` returns. With no preset, a workdir keeps its own settings."""
    if stage not in STAGES:
        raise InputError(f"unknown stage {stage!r}: choose from {', '.join(STAGES)}")
    config = preset_config(preset or "base")
    config.stage, config.preset = stage, preset
    return config


def chosen(config: ConfigDict, named: Iterable[str]) -> dict[str, Any]:
    """The settings that were `named` in flags, or that a config file changed from its preset."""
    given, untouched = _flatten(config.to_dict()), _flatten(stage_config(config.stage, config.preset).to_dict())
    check_names(given)
    return {name: value for name, value in given.items() if name in named or value != untouched[name]}


def _under(name: str, groups: Iterable[str]) -> bool:
    return f"{name}.".startswith(tuple(f"{group}." for group in groups))


def _lasting(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in _flatten(saved).items() if not _under(name, _FOR_ONE_CALL)}


def _absolute(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Saved paths must hold from any folder."""
    local = {name for name in _PATHS if changes.get(name) and "://" not in changes[name]}
    return {
        name: os.path.abspath(os.path.expanduser(value)) if name in local else value for name, value in changes.items()
    }


def for_training(saved: Mapping[str, Any], stage: str, preset: str, changes: Mapping[str, Any]) -> ConfigDict:
    """The workdir's settings carry over. Naming another preset starts from that preset, on the same data."""
    kept, changes = _lasting(saved), _absolute(changes)
    if preset and preset != kept.get("preset"):
        kept = PRESETS[preset] | {name: value for name, value in kept.items() if _under(name, _ABOUT_THE_SOURCE)}
    if changes.get("data.path", kept.get("data.path")) != kept.get("data.path"):
        kept.pop("data.public", None)  # it was said of the other data
    if once := [name for name in changes if _under(name, _FOR_ONE_CALL) and not _under(name, [stage])]:
        raise InputError(f"{once[0]} has no effect on {stage}")
    return _config(kept | changes | {"stage": stage, "preset": preset or kept.get("preset", "base")})


def for_serving(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> ConfigDict:
    kept, changes = _lasting(saved), _absolute(changes)
    check_names(changes)
    for name, value in changes.items():
        if not _under(name, _FREE_AFTER_TRAINING) and value != kept.get(name):
            instead = "set eval.path to score other data" if name == "data.path" else "run reuse with it first"
            raise InputError(f"{name} was {kept.get(name)!r} when this model was trained: {instead}")
    return _config(kept | changes)
