"""Greedy, beam and sampled decoding, on toy step functions whose best replies are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rerg_jax.data.vocabulary import END, PAD, START, UNKNOWN
from rerg_jax.decoding import search

A, B, C, D = range(END + 1, END + 5)
FAR = 150  # an id in another block of the sampler
# Greedy takes A C (0.6 × 0.4), but B (0.4 × 0.9) is likelier.
GARDEN_PATH = {START: {A: 0.6, B: 0.4}, A: {C: 0.4, D: 0.35, END: 0.25}, B: {END: 0.9, C: 0.1}}
SEARCHES = {
    "greedy": search.greedy,
    "beam": lambda problem: search.beam(problem, 1.0),
    "sample": lambda problem: search.sample(problem, 0, 1.0, 0.0),
}


def table_of(chain, size=FAR + 1):
    table = np.zeros((size, size), np.float32)
    table[:, END] = 1
    for word, following in chain.items():
        table[word] = 0
        table[word, list(following)] = list(following.values())
    return jnp.asarray(table)


def markov(*chains, lines=1, length=6, size=FAR + 1):
    """One conversation for each chain, in which a word depends only on the one before it."""
    tables = jnp.stack([table_of(chain, size) for chain in chains])

    def step(state, words):
        return state, jax.vmap(lambda table, words: table[words])(tables, words)

    shape = (len(chains), lines)
    return search.Problem(step, jnp.zeros(shape), jnp.ones(shape, bool), length, (PAD, UNKNOWN, START))


def replies(find, problem):
    words = jax.jit(lambda: find(problem))().tolist()
    return [[line[: line.index(END)] if END in line else line for line in lines] for lines in words]


def test_greedy_takes_the_likeliest_word_each_time():
    assert replies(search.greedy, markov(GARDEN_PATH, {START: {D: 1.0}})) == [[[A, C]], [[D]]]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_is_one_scan_that_traces_the_step_once(name):
    problem, calls = markov(GARDEN_PATH, lines=2, length=40), []

    def counted(state, words):
        calls.append(words.shape)
        return problem.step(state, words)

    jaxpr = jax.make_jaxpr(lambda: SEARCHES[name](problem._replace(step=counted)))()
    loops = [equation for equation in jaxpr.eqns if equation.primitive.name in ("scan", "while")]
    assert [loop.params.get("length") for loop in loops] == [40]
    assert len(calls) == 1


def test_beam_search_finds_the_likeliest_replies_in_order():
    found = replies(lambda problem: search.beam(problem, 0.0), markov(GARDEN_PATH, lines=4))
    assert found == [[[B], [A, C], [A, D], [A]]]


def test_a_length_penalty_makes_beam_search_prefer_the_longer_reply():
    # log 0.24 / 3 is above log 0.36 / 2.
    assert replies(SEARCHES["beam"], markov(GARDEN_PATH, lines=4))[0][0] == [A, C]


def test_beam_search_moves_each_lines_state_with_it():
    """The step remembers a line's first word, and says it again as the third."""
    table = table_of({START: {A: 0.6, B: 0.4}, A: {C: 0.55, D: 0.45}, B: {C: 1.0}})

    def step(first, words):
        first = jnp.where((first == START) & (words != START), words, first)
        echo = jax.nn.one_hot(first + 10, len(table))
        return first, jnp.where(((words == C) | (words == D))[..., None], echo, table[words])

    problem = markov({}, lines=3)._replace(step=step, state=jnp.full((1, 3), START))
    found = replies(lambda problem: search.beam(problem, 0.0), problem)
    assert found == [[[B, C, B + 10], [A, C, A + 10], [A, D, A + 10]]]


@pytest.mark.parametrize(
    ("temperature", "cutoff", "expected"),
    [(1.0, 0.0, [0.6, 0.3, 0.1]), (0.5, 0.0, [36 / 46, 9 / 46, 1 / 46]), (1.0, 0.2, [2 / 3, 1 / 3, 0])],
)
def test_samples_follow_the_tempered_distribution_above_the_cutoff(temperature, cutoff, expected):
    problem = markov({START: {FAR: 0.6, A: 0.3, B: 0.1}}, lines=200, length=2)
    (lines,) = replies(lambda problem: search.sample(problem, 0, temperature, cutoff), problem)
    np.testing.assert_allclose([lines.count([word]) / 200 for word in (FAR, A, B)], expected, atol=0.015)
    assert lines[0] == [FAR], "the first line is greedy"


def test_sampling_gives_up_a_few_long_lines_but_neither_many_nor_the_first():
    tail = {B: {C: 1.0}, C: {D: 1.0}}
    few, many, first = (
        {START: {A: 15 / 16, B: 1 / 16}} | tail,
        {START: {A: 0.6, B: 0.4}} | tail,
        {START: {B: 0.08} | dict.fromkeys(range(D + 1, D + 21), 0.046)} | tail,
    )
    few, many, first = replies(SEARCHES["sample"], markov(few, many, first, lines=16))
    assert sorted(few) == [[]] + [[A]] * 15
    assert all(many) and [B, C, D] in many
    assert first[0] == [B, C, D]


def test_sampling_near_temperature_zero_is_greedy():
    problem = markov({START: {A: 0.4, B: 0.3, C: 0.3}}, lines=4)
    assert replies(lambda problem: search.sample(problem, 0, 0.005, 0.0), problem) == [[[A]] * 4]


def test_samples_do_not_depend_on_batch_mates_or_on_padding_of_the_vocabulary():
    (alone,) = replies(SEARCHES["sample"], markov(GARDEN_PATH, lines=8, size=D + 1))
    _, with_mate = replies(SEARCHES["sample"], markov({START: {D: 1.0}}, GARDEN_PATH, lines=8))
    assert with_mate == alone
    assert len(set(map(tuple, alone))) > 2


@pytest.mark.parametrize("name", SEARCHES)
def test_no_search_writes_an_unknown_word_an_empty_reply_or_a_loop(name):
    unknown, silent = {START: {UNKNOWN: 0.9, A: 0.06, B: 0.04}}, {START: {END: 0.9, A: 0.06, B: 0.04}}
    looping = {START: {A: 1.0}, A: {B: 0.999, END: 0.001}, B: {A: 0.999, END: 0.001}}
    first, second, third = replies(SEARCHES[name], markov(unknown, silent, looping, lines=2, length=30))
    assert all(line in ([A], [B]) for line in first + second)
    assert third[0] == [A, B, A, B, A]
