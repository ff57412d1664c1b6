import json
import selectors
import socket

import huggingface_hub
import jax
import numpy as np
import pytest
from ml_collections import ConfigDict

from rerg_jax.errors import InputError
from rerg_jax.models import pretrained
from rerg_jax.models.bert import Bert
from rerg_jax.models.resnet import ResNet
from rerg_jax.models.weights import load_weights, save_weights
from rerg_jax.retrieval.text_encoder import TextEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Any ramen nearby?", "Book P.f. Chang's for 6:30 pm, please. 谢谢", ""]


def test_a_hub_timeout_that_means_never_is_cut_to_what_a_socket_takes(tmp_path, monkeypatch):
    def download(model, file):
        reader, writer = socket.socketpair()
        with reader, writer, selectors.DefaultSelector() as selector:
            selector.register(writer, selectors.EVENT_WRITE)
            selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        (tmp_path / file).write_text(json.dumps({"model_type": "t5"}))
        return tmp_path / file

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match="is not a"):
        pretrained.load_bert("nobody/no-such-model")


def test_weights_round_trip(tmp_path):
    tree = {"a": {"transposed": np.arange(6.0).reshape(2, 3).T}, "scalar": np.int32(3)}
    save_weights(tree, tmp_path / "weights")
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a, b, strict=True), tree, load_weights(tmp_path / "weights")
    )
    (tmp_path / "weights").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot read"):
        load_weights(tmp_path / "weights")


@pytest.mark.parametrize("load", [pretrained.load_bert, pretrained.load_resnet])
def test_a_wrong_model_gets_one_line(tmp_path, monkeypatch, load):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ["nobody/no-such-model", str(tmp_path / "missing"), str(tmp_path)]:
        with pytest.raises(InputError) as error:
            load(name)
        assert name in str(error.value) and "\n" not in str(error.value)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "t5"}))
    with pytest.raises(InputError, match="is not a"):
        load(str(tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("name", [MINILM, "google-bert/bert-base-uncased"])
def test_bert_matches_transformers(name):
    import transformers

    encoder = TextEncoder.from_settings(ConfigDict({"model": name, "max_tokens": 32}), "float32")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, padding="max_length", max_length=32, return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(name).eval()(**inputs).last_hidden_state.detach().numpy()
    tokens, mask = encoder.tokenize(TEXTS), inputs["attention_mask"].numpy().astype(bool)
    np.testing.assert_array_equal(tokens.ids, inputs["input_ids"])
    states = jax.jit(Bert(encoder.model.shape).apply)({"params": encoder.params}, tokens.ids, mask)
    np.testing.assert_allclose(states[mask], expected[mask], atol=1e-4, rtol=0)


@pytest.mark.full
def test_a_saved_published_encoder_cuts_the_oldest_text_and_survives_bfloat16(tmp_path):
    encoder = TextEncoder.from_settings(ConfigDict({"model": MINILM, "max_tokens": 16}), "float32")
    encoder.save(tmp_path)
    loaded = TextEncoder.load(tmp_path, "bfloat16")
    np.testing.assert_array_equal(*loaded.tokenize(["old " * 50 + "new " * 14, "new " * 14]).ids)
    texts = [*TEXTS, "half a pair \ud83d"]
    assert (np.sum(encoder.embed(texts) * loaded.embed(texts), axis=1) > 0.999).all()


def resnet18_in_transformers(name):
    """Pairs the arrays by the order in which a ResNet runs them, independently of our renaming."""
    import safetensors.torch
    import transformers

    arrays = safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    config = transformers.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    model = transformers.ResNetModel(config)
    pairs = [(model.embedder.embedder, "conv1", "bn1")]
    for number, stage in enumerate(model.encoder.stages, 1):
        for index, block in enumerate(stage.layers):
            prefix = f"layer{number}.{index}"
            pairs += [(layer, f"{prefix}.conv{i}", f"{prefix}.bn{i}") for i, layer in enumerate(block.layer, 1)]
            if hasattr(block.shortcut, "convolution"):
                pairs.append((block.shortcut, f"{prefix}.downsample.0", f"{prefix}.downsample.1"))
    for layer, convolution, norm in pairs:
        for module, source in ((layer.convolution, convolution), (layer.normalization, norm)):
            module.load_state_dict({key: arrays[f"{source}.{key}"] for key in module.state_dict()})
    return model


@pytest.mark.full
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_resnet_matches_transformers(name):
    import torch
    import transformers

    reference = resnet18_in_transformers(name) if "timm" in name else transformers.ResNetModel.from_pretrained(name)
    images = np.random.default_rng(0).random((2, 224, 224, 3), np.float32)
    normalized = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = reference.eval()(torch.tensor(normalized).float().permute(0, 3, 1, 2)).pooler_output.detach().numpy()
    shape, variables = pretrained.load_resnet(name)
    pooled = jax.jit(ResNet(shape).apply)(variables, images)
    np.testing.assert_allclose(pooled[-1], expected[:, :, 0, 0], atol=1e-3, rtol=0)
