"""The chance that a local model gave each token that it wrote.

Episodes store the tokens' ids. Their text comes from the model's tokenizer, if that is on this machine.
"""

import functools
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from etude.core.episode import Episode
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.transcript import prompt_of
from etude.storage.run import Run

Token = tuple[str, float | None]
"""A token's text and its chance. One that was forced or given has no chance."""

_TOKENIZER_FILE = "tokenizer.json"
_CHECKED_CHARS = 40
_CONTEXT_TOKENS = 4
"""Some tokenizers drop the space at the start of a text, so a turn is decoded after the tokens before it."""


def confidence(folder: Folder, episode: Episode) -> Json | None:
    """By turn, its tokens. Unless `has_text`, each is spelt as its id. None if the model chose no token."""
    if not any(trace.sampled for trace in episode.traces):
        return None
    tokenizer = _tokenizer_of(folder, episode)
    turns: dict[int, list[Token]] = {}
    for trace in episode.traces:
        for span in trace.spans:
            ids = trace.tokens[span.start : span.stop]
            before = trace.tokens[max(span.start - _CONTEXT_TOKENS, 0) : span.start]
            texts = _spelt(tokenizer, before, ids) if tokenizer else [f"{id} " for id in ids]
            turns[span.turn] = list(_whole_characters(texts, trace.logprobs[span.start : span.stop]))
    return {"turns": turns, "has_text": tokenizer is not None}


def _spelt(tokenizer: Tokenizer, before: Sequence[int], ids: Sequence[int]) -> list[str]:
    """The text of each token. It is empty for one that ends in the middle of a character."""
    stream = DecodeStream(skip_special_tokens=False)
    return [stream.step(tokenizer, id) or "" for id in (*before, *ids)][len(before) :]


def _whole_characters(texts: Sequence[str], logprobs: Sequence[float | None]) -> Iterator[Token]:
    """The tokens that spell one character are shown as one, with the chance of them all."""
    pending: list[float] = []
    for number, (text, logprob) in enumerate(zip(texts, logprobs, strict=True), 1):
        if logprob is not None:
            pending.append(logprob)
        if text or number == len(texts):
            chance = float(f"{math.exp(sum(pending)):.3g}") if pending else None
            yield text or "\N{REPLACEMENT CHARACTER}", chance
            pending = []


def _tokenizer_of(folder: Folder, episode: Episode) -> Tokenizer | None:
    """A name may lead to another model by now, so a tokenizer counts only if it reads the prompt from the ids."""
    prompt = prompt_of(episode).strip()[:_CHECKED_CHARS]
    for model in (str(folder.path), episode.policy):
        tokenizer = _load(file) if (file := _tokenizer_file(model)) else None
        if tokenizer and prompt in tokenizer.decode(episode.traces[0].tokens, skip_special_tokens=False):
            return tokenizer
    return None


def _tokenizer_file(model: str) -> str | None:
    """That of a model's folder, of the base of a run or an adapter, or of a hub model in the cache."""
    try:
        adapter = Path(model, "adapter" if Run.exists(model) else "", "adapter_config.json")
        if adapter.is_file():
            model = json.loads(adapter.read_bytes())["base_model_name_or_path"]
        if Path(model, _TOKENIZER_FILE).is_file():
            return os.fspath(Path(model, _TOKENIZER_FILE).resolve())
        cached = try_to_load_from_cache(model, _TOKENIZER_FILE)
    except (OSError, ValueError, KeyError, TypeError):  # a policy's name can be any text
        return None
    return cached if isinstance(cached, str) else None


@functools.lru_cache(4)
def _load(file: str) -> Tokenizer | None:
    try:
        return Tokenizer.from_file(file)
    except Exception:  # the library raises no narrower kind
        return None
