"""The small frozen models that help with real mail: a reranker and an extractive reader."""

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import transformers

import etude

_MOST_TOKENS = 256
_BATCH = 5
_SPAN_TOKENS = 30
_LOCK = threading.Lock()
"""A tokenizer cannot be used by two threads at once."""


class Reading(NamedTuple):
    """The part of a text that a reader takes for the answer, and its probability."""

    text: str
    confidence: float


@functools.lru_cache(2**13)
@torch.no_grad()
def relevance(name: str, question: str, texts: tuple[str, ...]) -> tuple[float, ...]:
    """Return a cross-encoder's logit that each text answers the question."""
    scores = [0.0] * len(texts)
    with _LOCK:
        tokenizer, network = _loaded(name, "AutoModelForSequenceClassification")
        for places in _batches(texts):
            inputs = _encoded(tokenizer, [question] * len(places), [texts[place] for place in places])
            for place, score in zip(places, network(**inputs).logits[:, -1].tolist(), strict=True):
                scores[place] = score
    return tuple(scores)


@torch.no_grad()
def read(name: str, questions: Sequence[str], texts: Sequence[str]) -> list[Reading]:
    """Return an extractive reader's answer to each question from its text."""
    readings = [Reading("", 0.0)] * len(texts)
    with _LOCK:
        tokenizer, network = _loaded(name, "AutoModelForQuestionAnswering")
        for places in _batches(texts):
            inputs = _encoded(tokenizer, [questions[place] for place in places], [texts[place] for place in places])
            output = network(**inputs)
            for row, place in enumerate(places):
                outside = torch.tensor([part != 1 for part in inputs.sequence_ids(row)])
                starts, ends = (
                    logits[row].masked_fill(outside, -torch.inf).softmax(-1)
                    for logits in (output.start_logits, output.end_logits)
                )
                spans = torch.outer(starts, ends).triu().tril(_SPAN_TOKENS)
                first, last = divmod(int(spans.argmax()), len(ends))
                start, stop = inputs.token_to_chars(row, first).start, inputs.token_to_chars(row, last).end
                readings[place] = Reading(texts[place][start:stop], float(spans.max()))
    return readings


@functools.lru_cache(2)
def _loaded(name: str, kind: str) -> tuple[Any, Any]:
    try:
        network = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
        return transformers.AutoTokenizer.from_pretrained(name), network.eval()
    except (OSError, ValueError) as error:
        raise etude.EtudeError(f"{name} cannot be loaded: {str(error).splitlines()[0]}") from None


def _encoded(tokenizer: Any, *texts: list[str]) -> Any:
    return tokenizer(*texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt")


def _batches(texts: Sequence[str]) -> Iterator[list[int]]:
    """Yield the places of texts of about one length, so that a batch has little padding."""
    order = sorted(range(len(texts)), key=lambda place: len(texts[place]))
    for start in range(0, len(order), _BATCH):
        yield order[start : start + _BATCH]
