"""Times BERT and the ResNet beside the transformers library's PyTorch versions. Prints median milliseconds as JSON.

usage: encoders.py [--text MODEL] [--image MODEL]

PyTorch gets the better of float32 and, where native, bfloat16.
`train` is a forward and a backward pass, without dropout.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from transformers import AutoModel

from rerg_jax.evaluation.timing import measure
from rerg_jax.models.weights import for_inference
from rerg_jax.retrieval.image_encoder import ImageEncoder, encode_pixels
from rerg_jax.retrieval.text_encoder import TextEncoder, Tokens, encode_tokens
from rerg_jax.runtime import keep_freed_memory, matmul_dtype
from rerg_jax.settings import preset_config

TEXTS, TOKENS, PICTURES, SECONDS = 32, 64, 8, 1.0


def jax_times(encode: Callable[[Any, Any], Any], params: Any, inputs: Any, dtype: Any) -> dict[str, float]:
    embed, gradient = jax.jit(encode), jax.jit(jax.grad(lambda params, inputs: encode(params, inputs)[:, 0].sum()))
    narrow, wide = for_inference(params, dtype), jax.device_put(params)
    works = {"embed": lambda: embed(narrow, inputs), "train": lambda: gradient(wide, inputs)}
    return {name: measure(work, SECONDS)["median_ms"] for name, work in works.items()}


def torch_times(name: str, inputs: torch.Tensor) -> dict[str, float]:
    model = AutoModel.from_pretrained(name).eval().to(memory_format=torch.channels_last)

    def run(train: bool, bfloat16: bool) -> None:
        with torch.set_grad_enabled(train), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            total = model(inputs).last_hidden_state.sum()
        if train:
            model.zero_grad()
            total.backward()

    def best(train: bool) -> float:
        choices = {False, matmul_dtype("auto") != jax.numpy.float32}  # emulated, bfloat16 takes minutes
        return min(measure(lambda b=bfloat16: run(train, b), SECONDS)["median_ms"] for bfloat16 in choices)

    return {"embed": best(False), "train": best(True)}


def main() -> None:
    config = preset_config("base")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", default=config.text.model)
    parser.add_argument("--image", default=config.moco.model)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    config.text.model, config.moco.model = args.text, args.image
    keep_freed_memory()

    text = TextEncoder.from_settings(config.text, config.precision)
    tokens = Tokens(rng.integers(1000, 2000, (TEXTS, TOKENS), np.int32), np.full(TEXTS, TOKENS, np.int32))
    bert = jax_times(lambda params, x: encode_tokens(text.model, params, x), text.params, tokens, text.model.dtype)
    result = {"bert": {"jax": bert, "torch": torch_times(args.text, torch.tensor(tokens.ids).long())}}

    image = ImageEncoder.from_settings(config.moco, config.precision)
    pixels = rng.integers(0, 256, (PICTURES, image.image_size, image.image_size, 3), np.uint8)

    def encode_image(params: Any, pixels: Any) -> Any:
        return encode_pixels(image.model, image.pooled_stages, image.variables | {"params": params}, pixels)

    resnet = jax_times(encode_image, image.variables["params"], pixels, np.float32)
    result["resnet"] = {"jax": resnet, "torch": torch_times(args.image, torch.tensor(pixels).permute(0, 3, 1, 2) / 255)}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
