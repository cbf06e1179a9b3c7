"""A vLLM server that grades given token ids, for distillation. It must serve a model with the student's tokenizer."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from etude.core.episode import Trace
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.policies.remote import RemotePolicy, client_options

_INSTEAD = "Use --method imitation, which takes any teacher."


class VllmTeacher:
    """`spec` is `openai:MODEL@URL`, and `tokenizer` is the student's."""

    def __init__(self, spec: str, tokenizer: Any, settings: Settings) -> None:
        endpoint = RemotePolicy(spec, settings)
        self._name = endpoint.name
        self._model = endpoint.model
        self._options = client_options(endpoint.url, settings)
        self._requests = settings.requests
        self._tokenizer = tokenizer

    def log_probs(self, traces: Sequence[Trace]) -> list[list[float | None]]:
        """As `LocalPolicy.log_probs`, at each trace's temperature but up to a constant for each position.

        The server knows no grammar here. A constant is a baseline, and so leaves the expected gradient as it is.
        """
        with openai.OpenAI(**self._options) as client, ThreadPoolExecutor(self._requests) as pool:
            return list(pool.map(lambda trace: self._grade(client, trace), traces))

    def _grade(self, client: openai.OpenAI, trace: Trace) -> list[float | None]:
        request = {"model": self._model, "prompt": trace.tokens, "max_tokens": 1, "prompt_logprobs": 0}
        try:
            reply: Any = client.post("/completions", body=request, cast_to=object)
        except openai.APIError as error:
            raise EtudeError(f"The teacher {self._name} cannot grade tokens: {error.message:.300} {_INSTEAD}") from None
        graded: list[float | None] = [None] * len(trace.tokens)
        try:
            by_position = reply["choices"][0]["prompt_logprobs"]
            for position in trace.sampled:
                entry = by_position[position][str(trace.tokens[position])]
                self._require_same_token(trace.tokens[position], entry.get("decoded_token"))
                graded[position] = float(entry["logprob"]) / trace.temperature
        except (KeyError, IndexError, TypeError):
            raise EtudeError(f"The teacher {self._name} gives no `prompt_logprobs`, as vLLM does. {_INSTEAD}") from None
        return graded

    def _require_same_token(self, token: int, theirs: str | None) -> None:
        """Only plain words are compared, since servers differ in how they show spaces and parts of characters."""
        ours = self._tokenizer.decode([token]).strip()
        if theirs and ours.isascii() and ours.isalnum() and not theirs.endswith(ours):
            raise EtudeError(
                f"The teacher {self._name} has another tokenizer: it reads {ours!r} as {theirs!r}. {_INSTEAD}"
            )
