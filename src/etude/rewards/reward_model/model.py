"""A reward model: a small encoder that reads a task and an attempt at it, and gives one number."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from etude.core.errors import EtudeError, describe
from etude.core.settings import Settings
from etude.rewards.judges.case import Lines, shortened, split
from etude.rewards.judges.judge import Rating
from etude.rewards.judges.separate import SeparateJudge, Unread, stamp
from etude.rewards.reward_model.folder import require_readable

_MOST_TOKENS = 512
_GIVEN_CHARS = 500
_ATTEMPT_CHARS = 1000
_BATCH = 16


class Encoder:
    """A text encoder with one output, from a hub name or a folder. `tokens` counts all that it has read."""

    def __init__(self, name: str) -> None:
        transformers.utils.logging.disable_progress_bar()
        verbosity = transformers.utils.logging.get_verbosity()
        transformers.utils.logging.set_verbosity_error()  # a new output layer is expected, and needs no report
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network: Any = transformers.AutoModelForSequenceClassification.from_pretrained(
                name,
                num_labels=1,
                ignore_mismatched_sizes=True,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
            )
        except Exception as error:  # the hub, the file system and the weight readers each have errors of their own
            raise EtudeError(f"Cannot load the encoder {name!r}. {describe(error).splitlines()[0]}") from error
        finally:
            transformers.utils.logging.set_verbosity(verbosity)
        if self.tokenizer.pad_token is None:
            raise EtudeError(f"{name} has no padding token. Give a text encoder, such as a BERT or a MiniLM.")
        self.network.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self.tokens = 0

    def logits(self, episodes: Sequence[Lines]) -> Tensor:
        """Return a logit for each episode. The system prompt is left out: it is long, and the same for all attempts."""
        requests = []
        attempts = []
        for given, attempt in map(split, episodes):
            without_system = tuple(line for line in given if line.role != "system")
            requests.append(_text(without_system, _GIVEN_CHARS))
            attempts.append(_text(attempt, _ATTEMPT_CHARS))
        batch = self.tokenizer(
            requests,
            attempts,
            padding=True,
            truncation=True,
            max_length=min(_MOST_TOKENS, self.tokenizer.model_max_length),
            split_special_tokens=True,
            return_tensors="pt",
        )
        self.tokens += int(batch["attention_mask"].sum())
        logits: Tensor = self.network(**batch.to(self.network.device)).logits[:, 0]
        return logits

    def scores(self, episodes: Sequence[Lines]) -> list[float]:
        """Return a score from 0 to 1 for each episode. Those of like length share a batch, which saves padding."""
        by_length = sorted(range(len(episodes)), key=lambda n: sum(len(line.text) for line in episodes[n]))
        found: dict[int, float] = {}
        with torch.no_grad():
            for start in range(0, len(by_length), _BATCH):
                numbers = by_length[start : start + _BATCH]
                logits = self.logits([episodes[number] for number in numbers])
                found.update(zip(numbers, logits.double().sigmoid().tolist(), strict=True))
        return [found[number] for number in range(len(episodes))]


class RewardModel(SeparateJudge):
    """A trained encoder as a judge."""

    def __init__(self, folder: str, settings: Settings) -> None:
        require_readable(Path(folder))
        if settings.rubric:
            raise EtudeError(f"{folder} is a reward model, which reads no rubric. Give the rubric to its teacher.")
        super().__init__(folder, stamp(folder), settings.judge_cache)
        self._encoder = Encoder(folder)

    def _read(self, episodes: Sequence[Unread]) -> Iterator[tuple[int, Rating]]:
        before = self._encoder.tokens
        scores = self._encoder.scores([episode.lines for episode in episodes])
        self.usage.prompt_tokens += self._encoder.tokens - before
        return enumerate(map(Rating, scores))


def _text(part: Lines, chars: int) -> str:
    return "\n".join(f"{line.role}: {line.text}" for line in shortened(part, chars))
