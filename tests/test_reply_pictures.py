"""A reply's picture shows what its words name."""

import numpy as np
import pytest

from rerg_jax.data.tokens import Token, tokenize
from rerg_jax.serving.pictures import weigh_by_reply


def weights(case_weights, products, said):
    replies = [tokenize(f"This looks like {product}. Ours looks like this.") for product in (*products, said)]
    return weigh_by_reply(np.array(case_weights), replies[:-1], replies[-1])


@pytest.mark.parametrize(("other", "said"), [("Garlic", "Ginger"), ("Floury Potato", "Solid Potato")])
def test_the_case_that_names_what_the_reply_names_outweighs_the_decoders_favourite(other, said):
    assert weights([1.0, 0.0], [other, said], said)[1] > 0.9


def test_a_name_spelled_in_plain_words_finds_its_case_in_another_wording():
    cases = [
        [*tokenize(opening), Token(name, kind="proper", key=name.lower()), *tokenize(ending)]
        for opening, name, ending in [("This looks like", "Kiwi", "to me."), ("That is", "Passion Fruit", ".")]
    ]
    assert weigh_by_reply(np.array([0.9, 0.1]), cases, tokenize("This looks like Passion Fruit to me."))[1] > 0.9


def test_cases_that_say_the_same_keep_their_weights():
    assert weights([0.75, 0.25], ["Leek", "Leek"], "Leek") == pytest.approx([0.75, 0.25], abs=0.01)
