"""Revise mends or turns down a candidate whose facts are wrong."""

import pytest
from chat_helpers import HANA, ZORBA, assistant, situation, user

from rerg_jax.data.filling import HIDDEN, Filler
from rerg_jax.data.parsing import Parser
from rerg_jax.data.tokens import detokenize, tokenize
from rerg_jax.data.wording import Wording
from rerg_jax.serving.choice import Ballot
from rerg_jax.serving.revise import Revised, Reviser

FILLER = Filler(Wording.learn([]), lambda _: 0)
ABOUT_HANA = situation("Any ramen?", assistant("Try Hana Zushi.", facts=[HANA, ZORBA]), "Tell me more.")


def revised(candidate, now=ABOUT_HANA):
    tokens = Parser(now).parse(candidate) if isinstance(candidate, str) else candidate
    result = Reviser(now, FILLER).revise(tokens)
    return detokenize(result.tokens), bool(result.notes)


@pytest.mark.parametrize(
    "text",
    [
        "Hana Zushi is at 7 Quince Street. Call 555-0771.",
        "Call Hana Zushi on 555-0771. Zorba Oven is on 555-0882.",
        "Would you like to book?",
    ],
)
def test_a_true_reply_is_left_alone(text):
    assert revised(text) == (text, False)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("Call Hana Zushi on 555-0882.", "Call Hana Zushi on 555-0771."),
        ("Their number is 555-0882.", "Their number is 555-0771."),
        ("Try Zorba Oven. It is at 7 Quince Street.", "Try Zorba Oven. It is at 9 Fig Avenue."),
    ],
)
def test_another_rows_contact_is_replaced_by_the_named_rows_own(wrong, right):
    assert revised(wrong) == (right, True)


def test_another_rows_contact_is_dropped_when_the_named_row_has_none():
    now = situation("Any ramen?", assistant("Try Hana Zushi.", facts=[{"name": "Hana Zushi"}, ZORBA]), "Phone?")
    assert revised("Sure. Call 555-0882.", now) == ("Sure.", True)


@pytest.mark.parametrize("claim", ["Try Amber Fox.", "Call 555-0100.", "Go to 3 Elm Road.", "Mail a@example.com."])
def test_a_sentence_with_a_name_or_contact_that_the_facts_lack_is_dropped(claim):
    assert revised(f"Of course. {claim} Anything else?") == ("Of course. Anything else?", True)


def test_without_a_look_up_a_reply_may_bring_in_a_name():
    assert revised("Try Amber Fox.", situation("Any ramen?")) == ("Try Amber Fox.", False)


def test_a_number_put_together_from_plain_words_is_dropped():
    assert revised(tokenize("Sure. Call 55 50 12 34."), situation("Phone?")) == ("Sure.", True)


def test_an_unfinished_or_repeated_sentence_is_dropped():
    assert revised([*tokenize("Of course. The number is"), HIDDEN]) == ("Of course.", True)
    assert revised("Enjoy your meal. Enjoy your meal.") == ("Enjoy your meal.", True)


def test_a_month_must_be_followed_by_a_day_and_not_by_some_other_value():
    assert revised([*tokenize("Sure. Come on March"), *Parser(ABOUT_HANA).parse("Hana Zushi.")]) == ("Sure.", True)
    assert revised(tokenize("Come on March 5th. May I book?")) == ("Come on March 5th. May I book?", False)


def test_glued_sentences_get_their_space_and_other_full_stops_do_not():
    assert revised(tokenize("It is booked.Have fun!")) == ("It is booked. Have fun!", False)
    assert revised(tokenize("Open menu.pdf at 6 p.m. or so.")) == ("Open menu.pdf at 6 p.m. or so.", False)


def test_an_address_gets_the_marks_that_a_past_reply_gave_it_and_loses_none():
    def said(in_table, in_the_past):
        now = situation("Ramen?", assistant("Try Hana.", facts=[{"name": "Hana", "address": in_table}]), "Where?")
        parse = Parser(now).parse
        return detokenize(
            Reviser(now, FILLER, [parse(f"At {in_the_past}.")]).revise(parse(f"Go to {in_table}.")).tokens
        )

    assert said("Unit 2 B, Fig Row", "Unit 2-B, Fig Row") == "Go to Unit 2-B, Fig Row."
    assert said("Unit 2-B, Fig Row", "unit 2 b fig row") == "Go to Unit 2-B, Fig Row."


def test_a_better_case_has_more_votes():
    cases = [Revised(tokenize(text), ()) for text in ("We open at nine.", "Goodbye now.", "Goodbye now.")]
    assert Ballot([], cases, [0.8, 0.1, 0.1]).choose(0.5, 0.5).place == 0
    assert Ballot([], cases, [0.4, 0.3, 0.3]).choose(0.5, 0.5).place == 1


def ballot(*texts):
    return Ballot([Revised(tokenize(text), ()) for text in texts], [], [])


def test_the_candidate_most_like_the_others_is_chosen():
    chosen = ballot("Goodbye.", "Which area would you like?", "Which area would you prefer?", "Which area do you like?")
    assert chosen.choose(0.5, 0.5).place == 1


def test_a_candidate_with_nothing_left_is_never_chosen():
    assert ballot("", "", "Hello.").choose(0.5, 0.5).place == 2
    assert ballot("", "").choose(0.5, 0.5) is None


ONE_ROW = situation(user("A room on the 5th.", state={"date": "the 5th", "number_of_rooms": "1"}), facts=[HANA])
TODAY = situation(user("Bus 1 at 6 pm today, for 1.", state={"bus": "1", "time": "6 pm", "date": "today"}))
IN_JUNE = situation(user("In June, on the 5th.", state={"date": "the 5th"}))


@pytest.mark.parametrize(
    ("now", "candidate", "fitted"),
    [
        (ONE_ROW, "There are 1 restaurants.", "There is 1 restaurant."),
        (ONE_ROW, "I found 1 properties for you.", "I found 1 property for you."),
        (ONE_ROW, "Only 1 is free.", "Only 1 is free."),
        (ONE_ROW, "You arrive on March 5th.", "You arrive on the 5th."),
        (IN_JUNE, "You arrive on June 5th.", "You arrive on June 5th."),
        (TODAY, "That is for 1 people at 6 pm on today.", "That is for 1 person at 6 pm today."),
        (TODAY, "Bus 1 leaves soon.", "Bus 1 leaves soon."),
        (ABOUT_HANA, "See what is on today.", "See what is on today."),
    ],
)
def test_the_words_beside_a_value_are_fitted_to_it(now, candidate, fitted):
    assert revised(candidate, now) == (fitted, False)


@pytest.mark.parametrize(
    ("candidate", "fitted"),
    [
        ("I found 2 restaurant nearby.", "I found 2 restaurants nearby."),
        ("Here is a 2 restaurant list.", "Here is a 2 restaurant list."),
        ("I found 2 in total.", "I found 2 in total."),
        ("Try the number 9 restaurant.", "Try the number 9 restaurant."),
    ],
)
def test_a_counted_noun_takes_the_plural_that_past_replies_gave_it(candidate, fitted):
    reviser = Reviser(ABOUT_HANA, FILLER, [tokenize("There are 5 restaurants.")])
    assert detokenize(reviser.revise(Parser(ABOUT_HANA).parse(candidate)).tokens) == fitted
