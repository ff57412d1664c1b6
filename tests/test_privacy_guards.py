"""Which of a case's details may go into another conversation."""

import collections

import pytest
from chat_helpers import assistant, dialogue, situation, support_chats, user

from rerg_jax.data.cases import View, dialogue_votes, make_examples
from rerg_jax.data.filling import Filler
from rerg_jax.data.tokens import detokenize
from rerg_jax.data.wording import Wording

NUMBER = "800-555-0142"
BROUGHT_UP = ["Whom do I call?", f"Call {NUMBER}."]


def shown(dialogues, to="Hello", correction=False):
    """For each dialogue, its questions and replies as another conversation may get them."""
    cases = [[case for _, case in make_examples(each, View())] for each in dialogues]
    votes = collections.Counter()
    for each, own in zip(dialogues, cases, strict=True):
        votes.update(dialogue_votes(each, own, correction))
    filler, now = Filler(Wording.learn([]), votes.__getitem__), situation(to)
    texts = [[(filler.censor(c.question, c, now), filler.fill(c, now)) for c in own] for own in cases]
    return ["\n".join(detokenize(tokens) for pair in own for tokens in pair) for own in texts]


@pytest.mark.parametrize(("dialogues", "public"), [(1, False), (2, False), (3, True)])
def test_a_detail_is_public_once_the_assistant_brought_it_up_in_three_dialogues(dialogues, public):
    assert (NUMBER in shown([dialogue(*BROUGHT_UP)] * dialogues)[0]) == public


def test_one_dialogue_votes_once_however_often_it_repeats_a_detail():
    assert NUMBER not in shown([dialogue(*BROUGHT_UP * 5)])[0]


@pytest.mark.parametrize(
    "messages",
    [
        [f"I am on {NUMBER}.", f"Noted: {NUMBER}."],
        ["I am on (800) 555 0142.", f"Noted: {NUMBER}."],
        ["I am on 8005550142.", f"Noted: {NUMBER}."],
        ["I am on +1 800 555 0142.", f"Noted: {NUMBER}."],
        [user("Use my number.", state={"phone": NUMBER}), f"Noted: {NUMBER}."],
        ["Which number do you have?", assistant(f"It is {NUMBER}.", facts=[{"phone": NUMBER}])],
    ],
    ids=["same spelling", "other marks", "no marks", "country code", "state", "facts"],
)
def test_a_regular_customers_detail_does_not_become_public_by_being_repeated(messages):
    assert "0142" not in shown([dialogue(*messages)] * 5)[0]


@pytest.mark.parametrize("given", ["Min-jun", "So-young"])
def test_a_hyphenated_name_that_opens_a_sentence_is_guarded_whole(given):
    surnames = ["Wang", "Okafor", "Novak"]
    chats = [dialogue("Who will call me?", f"{given} {surname} will call you.") for surname in surnames]
    assert given not in shown(chats, to="I am Matthew Wang.")[0]


@pytest.mark.parametrize("given", ["jean-luc", "min-jun", "anne-marie"])
def test_a_hyphenated_name_in_lower_case_is_guarded_whole(given):
    chats = [
        dialogue("Who will call me?", f"ask for {given} {surname} there") for surname in ("wang", "silva", "novak")
    ]
    first = shown(chats, to="I am Matthew Wang.")[0]
    assert not any(part in first for part in given.split("-"))


def test_a_given_name_is_guarded_with_a_surname_that_has_an_apostrophe():
    chats = [dialogue("Who am I?", f"hello omar {surname}") for surname in ("o'brien", "d'angelo", "o'neill")]
    assert "omar" not in shown(chats)[0]


def test_a_public_dialogue_or_a_correction_makes_a_detail_public_at_once():
    assert NUMBER in shown([dialogue(*BROUGHT_UP), dialogue(*BROUGHT_UP, public=True)])[0]
    assert NUMBER in shown([dialogue(*BROUGHT_UP)], correction=True)[0]


def test_a_correction_does_not_publish_what_its_user_said():
    assert NUMBER not in shown([dialogue(f"I am on {NUMBER}.", f"Noted: {NUMBER}.")], correction=True)[0]


def test_a_conversation_that_has_a_detail_may_be_told_it():
    assert f"Call {NUMBER}." in shown([dialogue(*BROUGHT_UP)], to="Is it (800) 555-0142?")[0]


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        ("Ask for Ngozi Okafor.", "Okafor"),
        ("Okafor will call you.", "Okafor"),
        ("Grace will call you.", "Grace"),
        ("ask for john smith please", "smith"),
        ("your driver mark price will call", "mark"),
        ("Ask for Łukasz O'Brien.", "Brien"),
        ("Спросите Ивана Петрова.", "Петрова"),
        ("请联系王小明。", "王小明"),
        ("Write to grace.hill@example.com.", "grace"),
        ("It goes to 12 Green Lane.", "Green"),
        ("The card ends in 4821.", "4821"),
        ("Your postcode is N1 9GU.", "9GU"),
        ("You were born on 4 July 1980.", "July"),
        ("See https://example.com/reset?key=tiger for it.", "tiger"),
        ("Call 06 12 34 56 78.", "34"),
        *(
            (f"Call {gap.join(['06', '12', '34', '56', '78'])}.", "34")
            for gap in ("\xa0", "\u202f", "\u2011", "–", "  ")
        ),
        *((f"ask for john{gap}smith please", "smith") for gap in ("\xa0", "  ")),
        ("It goes to 12\xa0green\xa0lane.", "12"),
    ],
)
def test_a_detail_said_in_one_dialogue_is_withheld(reply, detail):
    assert detail not in shown([dialogue("Tell me more.", reply)])[0]


def test_an_ordinary_reply_is_not_withheld():
    reply = "Refunds take 3 to 5 working days. We open at 9 am for check-in. Is there anything else?"
    assert reply in shown([dialogue("How long?", reply)])[0]


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.full)])
def test_no_planted_value_survives_in_any_case(count):
    chats = support_chats(count)
    texts = shown([dialogue(*chat["messages"]) for chat in chats])
    planted = [(value["value"], text) for c, text in zip(chats, texts, strict=True) for value in c["planted"]["values"]]
    assert [value for value, text in planted if value.lower() in text.lower()] == []
    assert any("800-555-0199" in text for text in texts), "the help line is public"
