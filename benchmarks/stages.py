"""Times each command on generated support chats, at one size and at ten times that. Prints a line of JSON for each.

usage: stages.py [--chats 400] [--steps 50]

Every training loop is held to `--steps`, so that what grows is the work around it. `add` and `respond` get new chats, a
tenth as many as were trained on. The first size also fills the compilation cache, which the second then finds warm.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support_chats import support_chats

LOOPS = ("text", "retrieval", "ranking", "reuse")


def timed(stage: str, workdir: Path, settings: dict[str, object]) -> dict[str, float]:
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "rerg_jax.main", stage, f"--workdir={workdir}", *flags]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{stage} failed")
    cpu_seconds, seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
    return {"seconds": round(seconds, 1), "cpu_seconds": round(cpu_seconds, 1), "peak_mb": usage.ru_maxrss // 1024}


def written(path: Path, conversations: list[list[dict]]) -> Path:
    path.write_text("".join(f"{json.dumps({'messages': messages})}\n" for messages in conversations))
    return path


def measure(count: int, steps: int, folder: Path) -> None:
    chats = [chat["messages"] for chat in support_chats(count + count // 10, seed=0)]
    asked = [chat[:place] for chat in chats[count:] for place in range(1, len(chat)) if chat[place]["role"] != "user"]
    caps = {f"{loop}.train.{bound}_steps": steps for loop in LOOPS for bound in ("min", "max")}
    commands = {
        "prepare": {"data.path": written(folder / "stored.jsonl", chats[:count])},
        "text": caps | {f"{loop}.train.evaluations": 1 for loop in LOOPS},
        "retrieval": {},
        "index": {},
        "reuse": {},
        "respond": {"input": written(folder / "asked.jsonl", asked)},
        "add": {"input": written(folder / "added.jsonl", chats[count:])},
    }
    for stage, settings in commands.items():
        print(json.dumps({"chats": count, "stage": stage} | timed(stage, folder / "workdir", settings)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chats", type=int, default=400)
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()
    for count in (args.chats, 10 * args.chats):
        with tempfile.TemporaryDirectory() as scratch:
            measure(count, args.steps, Path(scratch))


if __name__ == "__main__":
    main()
