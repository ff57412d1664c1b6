"""The one way to a reply, behind the Python API, the command line, evaluation and chat."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rerg_jax import settings as all_settings
from rerg_jax.data.cases import Query
from rerg_jax.data.dialogue import Dialogue
from rerg_jax.data.names import dictionary
from rerg_jax.data.readers import chat
from rerg_jax.decoding.reuse_model import ReuseModel
from rerg_jax.errors import InputError
from rerg_jax.retrieval.retriever import CaseCache, RetrievalModel, Retriever
from rerg_jax.serving.calibration import Calibration
from rerg_jax.serving.composer import Composer
from rerg_jax.serving.purge import prepared_ids, purge_removed
from rerg_jax.serving.reply import Reply
from rerg_jax.serving.requests import Request, read_request
from rerg_jax.serving.writer import Writer
from rerg_jax.store.case_store import CaseStore, Snapshot
from rerg_jax.workdir import Workdir, fingerprint

REQUESTS_AT_A_TIME = 256
_PARTS_AT_A_TIME = 3  # so that one part's Python runs while another waits for the device
Messages = Sequence[Mapping[str, Any]]
Facts = Sequence[Mapping[str, Any]] | None


class Responder:
    """Answers conversations, and takes new cases without training. Threads may share one."""

    def __init__(self, workdir: Workdir, config: ConfigDict, outputs: Mapping[str, str]) -> None:
        """`outputs` has the fingerprints of the stages that make up the model. Users call `load`."""
        self.workdir, self.config, self.outputs = workdir, config, outputs
        paths = {stage: workdir.output(stage, name) for stage, name in outputs.items()}
        self._retrieval = RetrievalModel.load(paths["retrieval"], config)
        self.store = CaseStore(paths["index"], workdir.edits, outputs["retrieval"], self._retrieval.indexer.entries)
        self._cases = CaseCache()
        self._writer = Writer(ReuseModel.load(paths["reuse"], config), config) if "reuse" in paths else None
        self.calibration = Calibration.load(paths["calibrate"]) if "calibrate" in paths else Calibration()
        self._composer_for = functools.lru_cache(maxsize=1)(self._new_composer)
        dictionary()  # loaded now, so that the first conversation does not wait for it

    @classmethod
    def load(cls, workdir: epath.PathLike, settings: Mapping[str, Any] | None = None) -> "Responder":
        """The workdir's latest finished model. `settings` may change how it answers: `{"decode.search": "beam"}`."""
        folder, changes = Workdir(workdir), dict(settings or {})
        latest = folder.latest(changes.get("eval.system") != "nearest" and not changes.get("eval.compare_retrievers"))
        return cls(folder, all_settings.for_serving(latest["settings"], changes), latest["outputs"])

    def respond(self, messages: Messages, facts: Facts = None, state: Mapping[str, Any] | None = None) -> Reply:
        """`facts` are the rows looked up for this reply, and `state` is the belief state after the last message."""
        return self.answer(
            [read_request({"messages": messages, "facts": facts, "state": state}, "respond", os.curdir)]
        )[0]

    def respond_batch(self, conversations: Iterable[Messages | Mapping[str, Any]]) -> list[Reply]:
        """Each is a list of messages, or `{"messages": ..., "facts": ..., "state": ...}`."""
        numbered = enumerate(conversations, 1)
        return self.answer([read_request(each, f"conversation {number}", os.curdir) for number, each in numbered])

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        composer = self.composer(held_out=True)

        def answer_part(part: Sequence[Request]) -> list[Reply]:
            found = composer.retriever.search(self.queries(part), self.config.reuse.cases)
            return list(map(composer.finish, composer.gather(found)))

        parts = [requests[start : start + REQUESTS_AT_A_TIME] for start in range(0, len(requests), REQUESTS_AT_A_TIME)]
        if len(parts) == 1:
            return answer_part(requests)
        with ThreadPoolExecutor(_PARTS_AT_A_TIME) as threads:
            return list(itertools.chain.from_iterable(threads.map(answer_part, parts)))

    def warm_up(self, bulk: bool = True) -> None:
        """Compiles now all that a reply can need, so that none waits for it. Without `bulk`, for one at a time."""
        composer = self.composer(held_out=True)
        self._retrieval.indexer.encoder.warm_up(bulk)
        (query,) = self.queries([read_request([{"role": "user", "content": "Hello"}], "warm_up", None)])
        for count in {1, 1 + bulk * (REQUESTS_AT_A_TIME - 1)}:
            found = composer.retriever.search([query] * count, self.config.reuse.cases)
        if composer.writer and (brief := composer.gather(found[:1])[0].brief):
            composer.writer.warm_up(brief, bulk)

    def queries(self, requests: Iterable[Request], use_state: bool = True) -> list[Query]:
        view = self._retrieval.indexer.view._replace(use_state=use_state)
        return list(map(Query, itertools.starmap(view.situation, requests)))

    def composer(self, held_out: bool) -> Composer:
        """Sees the store as it is now. `held_out` is False for scoring, which must not search dev or test dialogues."""
        return self._composer_for(self.store.snapshot(), held_out)

    def _new_composer(self, snapshot: Snapshot, held_out: bool) -> Composer:
        retriever = Retriever(self._retrieval, self.config, snapshot, self._cases, held_out)
        writer = None if self.config.eval.system == "nearest" else self._writer
        return Composer(retriever, writer, self.calibration, self.config)

    def picture(self, name: str) -> bytes:
        """The JPEG of one of `Reply.images`. Empty if the data set came without picture files."""
        return self.store.snapshot().picture(name)

    def add(self, dialogues: Iterable[Mapping[str, Any] | Dialogue], replace: bool = False) -> list[str]:
        """Stores all of them or none, and returns their ids. An id stored with other content needs `replace`."""
        parsed = [
            each if isinstance(each, Dialogue) else chat.parse_dialogue(each, f"dialogue {number}", os.curdir)  # type: ignore[arg-type]
            for number, each in enumerate([dialogues] if isinstance(dialogues, Mapping) else dialogues, 1)
        ]
        if empty := next((dialogue for dialogue in parsed if not any(dialogue.turns())), None):
            raise InputError(f"dialogue {empty.id!r} has no reply to a user message, so it makes no case")
        self.store.add(parsed, "added", replace)
        return [dialogue.id for dialogue in parsed]

    def remove(self, ids: Iterable[str]) -> None:
        """Takes the dialogues out of the store, and erases them from every file of the workdir."""
        prepared = functools.cache(lambda: prepared_ids(self.workdir))  # dev and test dialogues may be in no store
        try:
            self.store.remove([ids] if isinstance(ids, str) else list(ids), lambda id_: id_ in prepared())
        finally:
            purge_removed(self.workdir)

    def correct(self, messages: Messages | Request, reply: str, facts: Facts = None) -> str:
        """Makes `reply` the answer to this conversation. Returns the correction's id, which `remove` takes."""
        request = (
            messages
            if isinstance(messages, Request)
            else read_request({"messages": messages, "facts": facts}, "correct", os.curdir)
        )
        answer = chat.parse_messages([{"role": "assistant", "content": reply}], "correct", None)
        if not answer or not answer[0].content:
            raise InputError("correct: the reply is empty")
        query = self.queries([request])[0]
        name = f"correction-{fingerprint(query.text, query.photo, query.situation.subject)}"
        corrected = Dialogue(name, (*request.history, dataclasses.replace(answer[0], facts=request.facts)))
        self.store.add([corrected], "correction", replace=True)
        return name
