"""From retrieved cases to a finished reply: reuse, revise, choose."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from scipy import special

from rerg_jax.data.filling import HIDDEN
from rerg_jax.data.tokens import Token, detokenize, tokenize
from rerg_jax.retrieval.retriever import Hit, Retrieved, Retriever
from rerg_jax.serving.calibration import Calibration
from rerg_jax.serving.choice import Ballot
from rerg_jax.serving.corrections import Corrections
from rerg_jax.serving.explain import explain
from rerg_jax.serving.pictures import choose_pictures, weigh_by_reply
from rerg_jax.serving.reply import Origin, Reply, Source
from rerg_jax.serving.revise import Revised, Reviser
from rerg_jax.serving.writer import Brief, Writer

_SCORE_TEMPERATURE = 0.05  # turns the retriever's scores into weights


class Options(NamedTuple):
    """All that a conversation's reply can be made from."""

    retrieved: Retrieved
    filled: list[list[Token]]
    case_weights: Float[np.ndarray, " cases"]
    ballot: Ballot
    brief: Brief | None

    @property
    def best_score(self) -> float:
        return self.retrieved.hits[0].score if self.retrieved.hits else 0.0


@dataclasses.dataclass(frozen=True)
class Composer:
    """Without a writer it replies with the best case that fits."""

    retriever: Retriever
    writer: Writer | None
    calibration: Calibration
    config: ConfigDict

    @functools.cached_property
    def _corrections(self) -> Corrections:
        return Corrections(self.retriever, self.config.decode.correction_similarity)

    def gather(self, found: Sequence[Retrieved]) -> list[Options]:
        filler, k = self.retriever.filler, self.config.reuse.cases if self.writer else None
        filled = [[filler.fill(hit.indexed.case, r.probe.query.situation) for hit in r.hits[:k]] for r in found]
        if self.writer is None:
            return [
                Options(r, f, _weights(r.hits), self._ballot(r, [], f), None)
                for r, f in zip(found, filled, strict=True)
            ]
        briefs = [self.writer.brief(r, f, filler) for r, f in zip(found, filled, strict=True)]
        return [
            Options(r, f, drafts.case_weights, self._ballot(r, drafts.lines, f), brief)
            for r, f, brief, drafts in zip(found, filled, briefs, self.writer.draft(briefs), strict=True)
        ]

    def _ballot(self, retrieved: Retrieved, lines: list[list[Token]], cases: list[list[Token]]) -> Ballot:
        past_replies = [indexed.case.reply for indexed in retrieved.shortlist.values()]
        reviser = Reviser(retrieved.probe.query.situation, self.retriever.filler, past_replies)

        @functools.cache
        def check(tokens: tuple[Token, ...]) -> Revised:
            if self.config.decode.revise:
                return reviser.revise(tokens)
            return Revised([token for token in tokens if token != HIDDEN], ())

        alone = lines and not self.config.decode.consensus
        if (
            retrieved.has_precedent
            and not alone
            and (precedent := check(tuple(cases[0]))).tokens
            and not precedent.notes
        ):
            return Ballot([], [precedent], [1.0])
        offered = [] if alone else [check(tuple(case)) for case in cases]
        return Ballot([check(tuple(line)) for line in lines], offered, _weights(retrieved.hits[: len(offered)]))

    def finish(self, options: Options, exclude: str | None = None) -> Reply:
        retrieved, settings, calibration = options.retrieved, self.config.decode, self.calibration
        by_consensus = settings.consensus and self.writer is not None
        chosen = options.ballot.choose(calibration.case_trust, calibration.recall_weight, by_consensus)
        origin: Origin
        notes: tuple[str, ...] = ()
        if correction := self._corrections.find(retrieved):
            case, tokens, confidence = correction
            origin, images = "correction", tuple(name for name, _ in case.pictures)
        elif self._is_unfamiliar(retrieved, exclude):
            tokens, origin, confidence, images = tokenize(settings.fallback), "fallback", 0.0, ()
        elif chosen is None:
            images = self._pictures(options, [])  # the cases may have answered with a picture alone
            tokens, origin, confidence = ([], "case", 0.0) if images else (tokenize(settings.fallback), "fallback", 0.0)
            notes = ("no candidate passed the checks",) if options.ballot.candidates and not images else ()
        else:
            tokens, notes = options.ballot.candidates[chosen.place]
            if chosen.place and (faults := options.ballot.candidates[0].notes) and not notes:
                notes = (f"replaced the first candidate, where the check {faults[0]}",)
            origin = "decoder" if chosen.place < options.ballot.line_count else "case"
            confidence = calibration.confidence(chosen.expected_overlap, options.best_score, retrieved.familiarity)
            images = self._pictures(options, tokens)
        reply = Reply(detokenize(tokens), images, self._sources(options), confidence, origin, notes)
        if self.writer is None or options.brief is None:
            return reply
        return dataclasses.replace(reply, explain=functools.partial(explain, self.writer, options.brief, tokens))

    def _is_unfamiliar(self, retrieved: Retrieved, exclude: str | None) -> bool:
        least = self.calibration.least_familiarity
        if not self.config.decode.fall_back or retrieved.familiarity >= least or not can_be_unfamiliar(retrieved):
            return False
        return self.retriever.familiarity(retrieved, exclude) < least

    def _pictures(self, options: Options, reply: Sequence[Token]) -> tuple[str, ...]:
        if not any(hit.indexed.case.pictures for hit in options.retrieved.hits):
            return ()
        settings, weights = self.config.decode, options.case_weights
        if settings.pictures_follow_reply:
            weights = weigh_by_reply(weights, options.filled, reply)
        return choose_pictures(
            options.retrieved, weights, self.retriever, settings.pictures, settings.pictures_follow_reply
        )

    def _sources(self, options: Options) -> tuple[Source, ...]:
        situation, censor = options.retrieved.probe.query.situation, self.retriever.filler.censor
        return tuple(
            Source(
                case.dialogue_id,
                case.turn,
                detokenize(censor(case.question, case, situation)),
                detokenize(filled),
                score,
                float(weight),
            )
            for (_, (case, *_), score), filled, weight in zip(
                options.retrieved.hits, options.filled, options.case_weights, strict=False
            )
        )


def _weights(hits: Sequence[Hit]) -> Float[np.ndarray, " hits"]:
    return special.softmax([hit.score / _SCORE_TEMPERATURE for hit in hits] or [0])[: len(hits)]


def can_be_unfamiliar(retrieved: Retrieved) -> bool:
    """A photo, or a message that gave the state a new value, is on topic whatever its words."""
    query = retrieved.probe.query
    gave_value = any({"changed", "user_just_said"} <= value.traits for value in query.situation.values)
    return bool(
        retrieved.probe.question_vector.size and query.question and not query.messages[-1].images and not gave_value
    )
