"""A newcomer's first data: twenty short dialogues in one file, with no ids, states or facts."""

import shutil

import pytest
from chat_helpers import chat, contents, read_jsonl, record, rerg, steps, train_tiny, write_jsonl

from rerg_jax import Responder
from rerg_jax.data.readers import read_corpus

pytestmark = pytest.mark.full

OTHER_SCRIPTS = {
    "你们几点开门？": "我们每天早上九点开门，周日休息。",
    "هل لديكم توصيل إلى المنزل؟": "نعم، التوصيل مجاني داخل المدينة.",
    "Où est le café le plus proche ?": "Le café Crème Brûlée est à côté, près de l'hôtel.",
    "Do you like bikes? 🚲": "We love them ❤️ and so does the whole family 👨‍👩‍👧!",
}
ANSWERS = OTHER_SCRIPTS | {
    "When are you open?": "We are open from 9 am to 6 pm, Monday to Saturday.",
    "Where is the shop?": "You will find us at 14 Spoke Lane, behind the station.",
    "What is your phone number?": "Call us on 555-0142.",
    "Can I rent a tandem?": "Yes, a tandem costs $35 a day.",
    "How much is a puncture repair?": "A puncture costs $12, with a new tube.",
    "Do you sell helmets for children?": "We stock children's helmets in three sizes.",
    "Can I return a saddle?": "Unused parts can be returned within 30 days.",
    "Do you take credit cards?": "We take all major cards, and cash too.",
    "How long does a full service take?": "A full service is ready in two working days.",
    "Is there a warranty on frames?": "Every frame has a five-year warranty.",
    "Do you ship abroad?": "Sorry, we only ship within the country.",
    "My brakes are squeaking.": "Clean the rims first, and bring it in if the noise stays.",
    "Which tyre pressure should I use?": "The right range is printed on the side of the tyre.",
    "Can you fix electric bikes?": "We repair motors and batteries from most makers.",
    "Are there gift vouchers?": "Vouchers are sold at the till, and never expire.",
    "I lost the key to my lock.": "Bring proof that the bike is yours, and we will cut the lock off.",
}


def dialogues(answers):
    """Every other one goes on to a farewell."""
    endings = ([], ["Thanks!", "You are welcome."])
    return [{"public": True, "messages": chat(*pair, *endings[i % 2])} for i, pair in enumerate(answers.items())]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("shop") / "shop.jsonl", dialogues(ANSWERS))


@pytest.fixture(scope="module")
def shop(source):
    return train_tiny(source.with_name("workdir"), f"--config.data.path={source}")


@pytest.fixture(scope="module")
def replies(shop):
    return dict(zip(ANSWERS, Responder.load(shop).respond_batch(map(chat, ANSWERS)), strict=True))


def test_the_opening_questions_get_their_own_answers(replies):
    wrong = {question: reply.text for question, reply in replies.items() if reply.text != ANSWERS[question]}
    assert len(replies) == 20 and len(wrong) <= 2, wrong


@pytest.mark.parametrize("question", OTHER_SCRIPTS, ids=["Chinese", "Arabic", "accents", "emoji"])
def test_any_script_survives_from_training_data_to_reply(replies, question):
    assert replies[question].text == ANSWERS[question]
    assert "".join(token.text for token in replies[question].tokens) == ANSWERS[question]


def test_held_out_dialogues_are_served_and_only_scoring_leaves_them_out(source, shop, replies, tmp_path):
    splits = read_corpus(str(source)).splits
    held_out = {dialogue.id for dialogue in splits["dev"] + splits["test"]}
    assert held_out and held_out <= {reply.cases[0].dialogue_id for reply in replies.values()}
    copy = shutil.copytree(shop, tmp_path / "copy")
    rerg("evaluate", copy, {"eval.path": source})
    cited = {case for line in read_jsonl(copy / "eval" / "test" / "predictions.jsonl") for case in line["cases"]}
    assert cited and held_out.isdisjoint(case.partition("#")[0] for case in cited)


def test_retraining_on_a_later_export_keeps_what_was_taught_and_removed(shop, replies, tmp_path):
    copy = shutil.copytree(shop, tmp_path / "copy")
    bot = Responder.load(copy)
    bot.add([record("bells", "Have you got any bells?", "Brass bells are by the door.", public=True)])
    bot.correct(chat("Do you ship abroad?"), "Yes, we now ship worldwide.")
    bot.remove([replies["What is your phone number?"].cases[0].dialogue_id])
    later = write_jsonl(tmp_path / "later.jsonl", dialogues(ANSWERS | {"Any jobs going?": "We need a mechanic."}))
    train_tiny(copy, f"--config.data.path={later}")

    retrained = Responder.load(copy)
    assert retrained.outputs["reuse"] != bot.outputs["reuse"]
    questions = ["Have you got any bells?", "Do you ship abroad?", "Any jobs going?", "What is your phone number?"]
    *texts, phone = (reply.text for reply in retrained.respond_batch(map(chat, questions)))
    assert texts == ["Brass bells are by the door.", "Yes, we now ship worldwide.", "We need a mechanic."]
    assert "555-0142" not in phone
    assert [
        name for name, is_file in contents(copy).items() if is_file and b"555-0142" in (copy / name).read_bytes()
    ] == []


def test_the_papers_recipe_runs_through_at_a_small_size(tmp_path):
    small = {"text.model": "", "text.max_tokens": 32, "moco.model": "", "moco.image_size": 32, "moco.view_size": 32}
    small |= {"moco.queue_size": 64, "reuse.width": 32, "reuse.context_length": 64, "reuse.reply_length": 24}
    small |= {"reuse.sizes": 1} | steps("reuse", 60)
    for stage in ("text", "moco", "retrieval"):
        small |= steps(stage, 2) | {f"{stage}.train.batch_size": 16, f"{stage}.dev_size": 16}
    small |= {f"{stage}.train.evaluations": 1 for stage in ("text", "moco", "retrieval", "reuse")}
    rerg("reuse:paper", tmp_path / "paper", small)
    reply = Responder.load(tmp_path / "paper").respond(chat("Hi, I am hungry."))
    assert (reply.origin, len(reply.cases)) == ("decoder", 5)
    assert reply.text == "".join(token.text for token in reply.tokens) != ""
