"""Published BERT and ResNet checkpoints, from a folder or the Hugging Face hub, as our modules' weights."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tokenizers
from etils import epath

from rerg_jax.errors import InputError
from rerg_jax.models.bert import BertShape
from rerg_jax.models.resnet import ResNetShape
from rerg_jax.models.weights import load_weights, read_json

_LONGEST_TIMEOUT = 86_400  # seconds
_TIMM_SHAPES = {
    "resnet18": ResNetShape(64, (64, 128, 256, 512), (2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNetShape(64, (64, 128, 256, 512), (3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNetShape(64, (256, 512, 1024, 2048), (3, 4, 6, 3), bottleneck=True),
}


def load_bert(model: str) -> tuple[BertShape, dict[str, Any]]:
    from transformers import BertConfig  # imported late throughout: it takes seconds, and serving never needs it

    saved = read_json(_find(model, "config.json"))
    config = BertConfig.from_dict(saved) if saved.get("model_type") == "bert" else None
    if not config or (config.hidden_act, saved.get("position_embedding_type", "absolute")) != ("gelu", "absolute"):
        raise InputError(f"model {model!r} is not a BERT with GELU and absolute positions")
    arrays = _read_arrays(model, prefix="bert.")

    def dense(*names: str) -> dict[str, np.ndarray]:
        return {
            "kernel": np.ascontiguousarray(np.concatenate([arrays[f"{name}.weight"] for name in names]).T),
            "bias": np.concatenate([arrays[f"{name}.bias"] for name in names]),
        }

    def norm(name: str) -> dict[str, np.ndarray]:
        scale, bias = ("gamma", "beta") if f"{name}.LayerNorm.gamma" in arrays else ("weight", "bias")
        return {"scale": arrays[f"{name}.LayerNorm.{scale}"], "bias": arrays[f"{name}.LayerNorm.{bias}"]}

    with _naming_what_is_missing(model):
        shape = BertShape(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings,
            width=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            hidden=config.intermediate_size,
            epsilon=config.layer_norm_eps,
        )
        # Every token is in the first segment, so that segment's vector is folded into the positions.
        segment = arrays["embeddings.token_type_embeddings.weight"][0]
        params: dict[str, Any] = {
            "words": arrays["embeddings.word_embeddings.weight"],
            "positions": arrays["embeddings.position_embeddings.weight"] + segment,
            "embedding_norm": norm("embeddings"),
        }
        for index in range(shape.layers):
            layer = f"encoder.layer.{index}"
            params[f"layer_{index}"] = {
                "query_key_value": dense(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                "attention_output": dense(f"{layer}.attention.output.dense"),
                "attention_norm": norm(f"{layer}.attention.output"),
                "hidden": dense(f"{layer}.intermediate.dense"),
                "output": dense(f"{layer}.output.dense"),
                "output_norm": norm(f"{layer}.output"),
            }
    return shape, params


def load_tokenizer(model: str) -> tokenizers.Tokenizer:
    from transformers import AutoTokenizer

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(os.path.expanduser(model), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"model {model!r}: cannot load its tokenizer ({type(error).__name__})") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes of a folder without one
        raise InputError(f"model {model!r} has no tokenizer.json or vocab.txt")
    return tokenizer.backend_tokenizer


def load_resnet(model: str) -> tuple[ResNetShape, dict[str, Any]]:
    """The shape and the variables of a checkpoint in the layout of transformers or of timm."""
    from transformers import ResNetConfig

    saved = read_json(_find(model, "config.json"))
    config: Any = ResNetConfig.from_dict(saved) if saved.get("model_type") == "resnet" else None
    if saved.get("architecture") in _TIMM_SHAPES:
        shape = _TIMM_SHAPES[saved["architecture"]]
        arrays = {_from_timm_name(name): array for name, array in _read_arrays(model, prefix="").items()}
    elif config and not (config.downsample_in_first_stage or config.downsample_in_bottleneck):
        widths, depths = tuple(config.hidden_sizes), tuple(config.depths)
        shape = ResNetShape(config.embedding_size, widths, depths, config.layer_type == "bottleneck")
        arrays = _read_arrays(model, prefix="resnet.")
    else:
        raise InputError(f"model {model!r} is not a plain ResNet from transformers or timm")

    def conv_norm(name: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        kernel = np.ascontiguousarray(arrays[f"{name}.convolution.weight"].transpose(2, 3, 1, 0))
        norm = f"{name}.normalization"
        return (
            {"kernel": kernel, "scale": arrays[f"{norm}.weight"], "bias": arrays[f"{norm}.bias"]},
            {"mean": arrays[f"{norm}.running_mean"], "variance": arrays[f"{norm}.running_var"]},
        )

    params: dict[str, Any] = {}
    statistics: dict[str, Any] = {}
    with _naming_what_is_missing(model):
        params["stem"], statistics["stem"] = conv_norm("embedder.embedder")
        for stage, depth in enumerate(shape.depths):
            for index in range(depth):
                block, source = f"block_{stage}_{index}", f"encoder.stages.{stage}.layers.{index}"
                parts = {f"layer_{i}": conv_norm(f"{source}.layer.{i}") for i in range(3 if shape.bottleneck else 2)}
                if f"{source}.shortcut.convolution.weight" in arrays:
                    parts["shortcut"] = conv_norm(f"{source}.shortcut")
                params[block] = {name: part[0] for name, part in parts.items()}
                statistics[block] = {name: part[1] for name, part in parts.items()}
    return shape, {"params": params, "batch_stats": statistics}


def _from_timm_name(name: str) -> str:
    """The name that transformers gives to the same array."""
    name = re.sub(r"^conv1\.", "embedder.embedder.convolution.", name)
    name = re.sub(r"^bn1\.", "embedder.embedder.normalization.", name)
    name = re.sub(r"^layer(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.", name)
    name = re.sub(r"\.conv(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.convolution.", name)
    name = re.sub(r"\.bn(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.normalization.", name)
    return name.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")


def _read_arrays(model: str, prefix: str) -> dict[str, np.ndarray]:
    arrays = load_weights(_find(model, "model.safetensors"))
    return {name.removeprefix(prefix): np.asarray(array, np.float32) for name, array in arrays.items()}


@contextlib.contextmanager
def _naming_what_is_missing(model: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"model {model!r} is incomplete: it has no {error}") from error


def _find(model: str, file: str) -> epath.Path:
    folder = epath.Path(model).expanduser()
    if folder.is_dir():
        if not (folder / file).exists():
            raise InputError(f"model folder {model} has no {file}")
        return folder / file

    import huggingface_hub  # here, because serving never needs it

    # A timeout that is set to mean "never" overflows in the HTTP client.
    constants: Any = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
    try:
        # The cache first: a download asks the hub even about a file that it already has.
        cached = huggingface_hub.try_to_load_from_cache(model, file)
        return epath.Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, file))
    except Exception as error:  # the hub client's errors share no base class
        raise InputError(
            f"model {model!r} is no folder, and its {file} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}): check the name and the network"
        ) from error
