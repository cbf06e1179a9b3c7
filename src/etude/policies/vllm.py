"""A vLLM server as the sampler: token ids in and out, under the learner's own template and grammar."""

import contextlib
import os
import random
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import openai

from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy
from etude.core.settings import Settings
from etude.models.source import Source
from etude.policies.remote import client_options, key_advice
from etude.policies.token_chat import SampledTurn, TokenChat, TurnStart
from etude.rendering.grammar import allows, only_token
from etude.rendering.renderer import Renderer

ADVICE = (
    "Start vLLM on the same model with VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, --enable-lora, a --max-lora-rank of at "
    "least lora_rank, --logprobs-mode processed_logprobs and --structured-outputs-config.backend guidance. "
    "It must see the run folder under the same path."
)
# The server would otherwise take these from the model's generation_config.json.
_PLAIN = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}


class VllmPolicy(Policy):
    """Samples on the server, and loads only a tokenizer. `adapter` is the server's name for the adapter to use."""

    batched = True

    def __init__(self, settings: Settings) -> None:
        self.name = settings.model
        self.adapter = ""
        self._settings = settings
        source = Source.find(settings.model)
        self._renderer = Renderer(
            source.tokenizer(), source.config().vocab_size, settings, source.end_tokens(), is_remote=True
        )
        self.context = source.context(settings)

    @contextlib.asynccontextmanager
    async def playing(self, deterministic: bool) -> AsyncIterator[None]:
        async with openai.AsyncOpenAI(**client_options(self._settings.vllm, self._settings)) as self._client:
            yield

    def chat(self, opening: Opening) -> Chat:
        stream = random.Random(opening.seed)

        async def write(prompt: list[int], limit: int, grammar: str | None, start: TurnStart) -> SampledTurn:
            assert not start, "vLLM applies a grammar from the first token that it writes"
            request = {
                "model": self.adapter,
                "prompt": prompt,
                "max_tokens": limit,
                "temperature": opening.temperature,
                "seed": stream.getrandbits(63),
                "stop": list(opening.form.stop),
                "stop_token_ids": sorted(self._renderer.template.stops),
                "logprobs": 0,
                "return_token_ids": True,
                **_PLAIN,
            }
            if grammar:
                request["structured_outputs"] = {"grammar": grammar}
            with _refusals(self._settings):
                reply = await self._client.post("/completions", body=request, cast_to=object)
            return self._read(reply, grammar)

        return TokenChat(self._renderer, self.context, opening, write)

    def _read(self, reply: Any, grammar: str | None) -> SampledTurn:
        """The server samples every token. Those that the grammar forced are found here, since they carry no loss."""
        try:
            [choice] = reply["choices"]
            tokens = choice["token_ids"]
            logprobs = choice["logprobs"]["token_logprobs"]
            pairs = list(zip(tokens, map(float, logprobs), strict=True))
            finish = choice["finish_reason"]
        except (KeyError, TypeError, ValueError):
            raise EtudeError("vLLM's reply lacks `token_ids` or their log-probs. Upgrade vLLM.") from None
        if finish not in ("stop", "length") or not pairs:
            raise RuntimeError(f"vLLM ended the request as {finish!r}")
        if grammar:
            try:
                masks = self._renderer.grammars.replay(grammar, tokens, range(len(tokens)))
            except RuntimeError:
                masks = []
            if not masks or not all(allows(mask, id) for mask, id in zip(masks, tokens, strict=True)):
                raise EtudeError(f"vLLM wrote a token that the call grammar forbids. {ADVICE}")
            logprobs = [p if only_token(mask) is None else None for mask, p in zip(masks, logprobs, strict=True)]
        return SampledTurn(tokens, logprobs, finish == "stop")


class VllmAdapters:
    """Loads and unloads adapters on the server. It reads them from this machine's paths."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = openai.OpenAI(**client_options(settings.vllm, settings))

    def models(self) -> list[dict[str, Any]]:
        """The base model, and each adapter that is loaded."""
        with _refusals(self._settings, passing=False):
            listed: Any = self._client.get("/models", cast_to=object)
        if not (isinstance(listed, dict) and isinstance(listed.get("data"), list)):
            raise EtudeError(f"{self._settings.vllm} lists no models. Base URLs end in /v1.")
        return list(listed["data"])

    def load(self, name: str, folder: Path) -> None:
        """Have the server load the adapter in `folder` under `name`."""
        with _refusals(self._settings, passing=False):
            body = {"lora_name": name, "lora_path": os.fspath(folder.resolve())}
            try:
                self._client.post("/load_lora_adapter", body=body, cast_to=str)
            except openai.BadRequestError:
                if not any(model.get("id") == name for model in self.models()):  # a retry of a load that did succeed
                    raise

    def unload(self, name: str) -> None:
        """Have the server drop an adapter. A failure is ignored, since the server may have lost it already."""
        with contextlib.suppress(openai.APIError):
            self._client.with_options(max_retries=0).post("/unload_lora_adapter", body={"lora_name": name}, cast_to=str)


@contextlib.contextmanager
def _refusals(settings: Settings, passing: bool = True) -> Iterator[None]:
    """What every request would meet stops the job. A `passing` failure costs only its episode."""
    server = f"vLLM at {settings.vllm}"
    try:
        yield
    except (openai.AuthenticationError, openai.PermissionDeniedError):
        raise EtudeError(f"{server} refused the key. {key_advice(settings.vllm, settings)}") from None
    except (openai.BadRequestError, openai.NotFoundError) as error:
        raise EtudeError(f"{server} refused a request: {error.message:.300} {ADVICE}") from None
    except openai.APIError as error:
        if passing:
            raise
        raise EtudeError(f"{server} failed: {error.message:.300} {ADVICE}") from None
