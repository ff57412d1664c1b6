"""Times replies and edits on a copy of a trained workdir, before and after its store grows tenfold. Prints JSON.

usage: larger_store.py WORKDIR DATA [--times 10]

The store grows by copies of DATA's training dialogues under new ids. BERT embeds each distinct text once in a call, so
adding copies is quicker than adding as many new dialogues.
"""

import argparse
import dataclasses
import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rerg_jax import Responder
from rerg_jax.data.dialogue import Dialogue
from rerg_jax.data.readers import read_corpus
from rerg_jax.evaluation.reply_speed import time_replies
from rerg_jax.evaluation.timing import peak_memory, summarize
from rerg_jax.runtime import keep_freed_memory


def timings(workdir: Path, asked: Sequence[Dialogue]) -> dict:
    started = time.perf_counter()
    bot = Responder.load(workdir)
    result = {"load_s": time.perf_counter() - started}
    result |= time_replies(bot, [turn for dialogue in asked for turn in dialogue.turns()])
    adding = []
    for number in range(20):
        started = time.perf_counter()
        bot.correct([{"role": "user", "content": f"Is locker {number} in {asked[0].id} free?"}], "Yes, it is.")
        adding.append(time.perf_counter() - started)
    return result | {"correct": summarize(adding)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir")
    parser.add_argument("data")
    parser.add_argument("--times", type=int, default=10)
    args = parser.parse_args()
    keep_freed_memory()
    splits = read_corpus(args.data).splits
    with tempfile.TemporaryDirectory() as scratch:
        workdir = shutil.copytree(args.workdir, Path(scratch, "workdir"))
        # Other conversations each time, so that the second timing finds none of its own in a cache.
        result: dict = {"usual": timings(workdir, splits["dev"])}
        copies = [dataclasses.replace(d, id=f"copy{n}/{d.id}") for n in range(1, args.times) for d in splits["train"]]
        started = time.perf_counter()
        Responder.load(workdir).add(copies)
        result["add_copies_s"] = time.perf_counter() - started
        result["larger"] = timings(workdir, splits["test"])
    print(json.dumps(result | {"peak_mb": peak_memory()["host_mb"]}))


if __name__ == "__main__":
    main()
