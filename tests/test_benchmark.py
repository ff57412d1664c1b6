"""What the benchmark writes, and that it times the work that it names. No test here depends on a speed."""

import json
import logging
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from chat_helpers import HANA, assistant, chat, user
from PIL import Image
from reuse_helpers import encoded_cases, teacher_forced

from rerg_jax import InputError, Responder, settings
from rerg_jax.data.vocabulary import END
from rerg_jax.decoding import decoder
from rerg_jax.evaluation import timing
from rerg_jax.evaluation.workloads import Lengths, SyntheticReuse
from rerg_jax.main import run

SMALL_PAPER = {"precision": "float32", "reuse.embedding": 8, "reuse.width": 12, "reuse.max_vocabulary": 50}


@pytest.fixture(scope="module")
def paper():
    task = SyntheticReuse(settings.for_training({}, "benchmark", "paper", SMALL_PAPER), 8, Lengths(9, 6, 5))
    return task, jax.tree.map(lambda array: 2 * array + 0.01, task.init(jax.random.key(0))[0])


def greedy(task, params, length):
    cases = encoded_cases(task.model, params, task.batch(0))
    strategy = decoder.Strategy("greedy", 1, length, may_end=False)
    return np.asarray(decoder.decode(task.model, strategy, params, task.sources, cases)[0][:, 0])


def test_timed_decoding_writes_every_word_even_where_the_end_is_likeliest(paper):
    task, params = paper
    kernel = np.zeros_like(params["output"]["kernel"])
    kernel[:, END] = 100 * np.random.default_rng(0).normal(size=len(kernel))
    assert END not in greedy(task, params | {"output": {"kernel": kernel}}, 4)


def test_a_gpu_that_jax_does_not_use_stops_the_benchmark(monkeypatch, tmp_path):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(timing, "_GPU_FILES", str(tmp_path / "nvidia[0-9]*"))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": None})
    with pytest.raises(InputError, match="fell back to the CPU"):
        run(["benchmark:tiny", f"--workdir={tmp_path / 'workdir'}"])


@pytest.mark.full
def test_nothing_compiles_once_warm_whatever_the_lengths_or_the_store(workdir, caplog):
    bot = Responder.load(workdir)
    bot.warm_up()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        conversations = [[user("ramen in Old Town " * words)] for words in (1, 3, 7, 200)]
        for conversation in conversations:
            assert bot.respond(conversation, facts=[HANA]).tokens
        bot.add(
            {"id": f"new{n}", "messages": chat(user(f"Is table {n} free?"), assistant("It is."))} for n in range(40)
        )
        assert len(bot.respond_batch(conversations * 11)) == 44
    assert [record.message for record in caplog.records if "Compiling" in record.message] == []


@pytest.mark.full
def test_the_benchmark_writes_timings_sweeps_and_a_trace_and_leaves_the_model_alone(workdir):
    before = (workdir / "workdir.json").read_text()
    sweeps = {"batches": "1", "cases": "2", "lengths": "20", "beams": "2", "seconds": "0", "trace": "True"}
    run(["benchmark", f"--workdir={workdir}", *(f"--config.benchmark.{k}={v}" for k, v in sweeps.items())])
    result = json.loads((workdir / "benchmark.json").read_text())
    for name in ("decode_b1_cold", "decode_b1_cached", "decode_b64_cold", "decode_b64_cached", "train_b32"):
        assert 0 < result[name] == result["timings"][name]["median_ms"] <= result["timings"][name]["p95_ms"]
    assert [row["sweep"] for row in result["sweeps"]] == ["batch", "cases", "length", "beam"]
    assert set(result["compile"]["train_b32"]) == {"cold_cache_s", "warm_cache_s", "memory_mb"}
    assert result["machine"]["versions"]["jax"] == jax.__version__
    assert result["replies"]["reply"]["runs"] > 0
    assert Image.open(workdir / "benchmark.png").format == "PNG"
    assert list((workdir / "trace").rglob("*.xplane.pb"))
    assert (workdir / "workdir.json").read_text() == before


@pytest.mark.full
def test_the_pytorch_version_gives_equal_outputs_from_equal_weights(paper):
    import torch

    task, params = paper
    peer = runpy.run_path(Path(__file__).parent.parent / "benchmarks" / "torch_rerg.py")["CrossCopy"](50, 8, 12)
    peer.load_flax(params)
    texts = task.sources.context, task.cases.context, task.cases.reply
    context, contexts, replies = (torch.tensor(text.words[..., 0]).long() for text in texts)
    with torch.no_grad():
        probabilities = peer(context, contexts, replies, torch.tensor(task.targets).long())
        words = peer.greedy(context, peer.encode_cases(contexts, replies), 4)  # too short for our ban on loops to act
    np.testing.assert_allclose(probabilities, teacher_forced(task.model, params, task.batch(0))[1].total, rtol=1e-4)
    np.testing.assert_array_equal(words, greedy(task, params, 4))
