"""The environments `textarena:ID`, for TextArena's single-player games. Success is the game's reward of 1.

A game depends on its seed and its moves alone, however episodes interleave. Nothing is downloaded, and no hosted model
is called.
"""

import functools
import importlib.util
import inspect
import json
import logging
import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import etude
from etude.envs.suites.isolation import Isolation
from etude.envs.suites.suite import SuiteEnv, cached_for_class, import_extra, require_member, split_of, text_digest

log = logging.getLogger("etude")

_FEWEST_STARTS = 100
"""With fewer different starts, holding some out would teach the model that those never occur."""
_MOVES_WITHOUT_LIMIT = 50
_UNSUPPORTED = {
    "BanditEnv": "it never reports a win, and pays more for a worse choice",
    "FifteenPuzzleEnv": "it raises an error when the puzzle is solved",
    "KlondikeEnv": "its reward is a count of cards, so 1 is no win",
    "SetEnv": "its reward is a count of sets, so 1 is no win",
}


class TextArenaEnv(SuiteEnv):
    """Play the game. Reply with your next move alone, in square brackets."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_tokens": 32}

    seeds: int = 1000
    """How many seeds give the tasks of both splits."""

    def __init__(self, task: Any, data: Any) -> None:
        self._match = _Match(type(self), _seed_of(task))

    def prompt(self) -> str:
        return self._match.opening

    def respond(self, text: str) -> str | None:
        return self._match.move(text)

    def likely_values(self, tool: str | None, argument: str | None) -> etude.Pattern | None:
        """The moves in square brackets that the game's rules show, with any digits in place of theirs."""
        examples = dict.fromkeys(re.findall(r"\[[^\[\]\n]{1,30}\]", self._match.opening))
        moves = ["[0-9]{1,4}".join(map(re.escape, re.split("[0-9]+", example))) for example in examples]
        return etude.Pattern("|".join(moves)) if moves and tool is None else None

    def success(self, episode: etude.Episode) -> bool:
        return self._match.reward >= 1 and not self._match.is_forfeited

    @etude.reward(weight=0)
    def score(self, episode: etude.Episode) -> float:
        """The game's own reward, which gives partial credit. It is 0 for a game that has not ended."""
        return self._match.reward

    @classmethod
    def tasks(cls, data: Any, split: str) -> list[dict[str, Any]]:
        return [task for task in _generate(cls) if split_of(text_digest(cls.identity(task, data))) == split]

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        return {**task, "seed": _seed_of(task)}

    @classmethod
    def identity(cls, task: Any, data: Any) -> str:
        return str(task.get("start") or f"seed {task['seed']}")

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        moves = _Match(cls, 0).most_moves or _MOVES_WITHOUT_LIMIT
        return {"max_turns": 2 * moves + 2}  # a game forgives one invalid move in a row, and doesn't count it


class _Match:
    """One game in play, with a random state of its own."""

    def __init__(self, env: type[TextArenaEnv], seed: int) -> None:
        self._arena = import_extra("textarena", "textarena")
        self._isolation = Isolation(seed)
        with self._isolation.active(), _without_downloads(env.etude_name):
            try:
                self._game = self._arena.make(env.etude_name.partition(":")[2], **env.suite_options)
                self._game.reset(num_players=1, seed=seed)
            except (AssertionError, ValueError, TypeError) as error:
                raise etude.EtudeError(f"{env.etude_name} cannot start with its options: {error}.") from None
        self.opening = self._news()

    def move(self, text: str) -> str | None:
        """Make a move, and return what the game says, or None if it is over."""
        with self._isolation.active():
            is_over, _ = self._game.step(text)
        return None if is_over else self._news() or "Your move."

    @property
    def reward(self) -> float:
        rewards = self._game.state.rewards
        return float(rewards[0]) if rewards else 0.0

    @property
    def is_forfeited(self) -> bool:
        return bool(self._game.state.game_info[0]["invalid_move"])

    @property
    def most_moves(self) -> int | None:
        limit: int | None = self._game.state.max_turns
        return limit

    def start_digest(self) -> str:
        """A digest of the opening and of the hidden state, before any move."""
        hidden = json.dumps(self._game.state.game_state, skipkeys=True, default=lambda value: type(value).__name__)
        return text_digest(self.opening + hidden)

    def _news(self) -> str:
        """The game's messages since the last move. Its own wrappers repeat the history, which the chat already has."""
        echo = self._arena.ObservationType.PLAYER_ACTION
        observations = self._game.state.get_current_player_observation()
        # Some games echo the move with their arguments in the wrong order, so that the message is the player's number.
        messages = [message for _, message, kind in observations if kind != echo and isinstance(message, str)]
        return "\n".join(messages).strip()


@functools.cache
def textarena_env(game_id: str) -> type[TextArenaEnv]:
    """The environment of one of TextArena's single-player games. Subclass it to add rewards."""
    registry = import_extra("textarena.envs.registration", "textarena").ENV_REGISTRY
    require_member("TextArena game", game_id, registry)
    name = f"textarena:{game_id}"
    place, _, class_name = registry[game_id].entry_point.partition(":")
    try:
        with Isolation(0).active(), _without_downloads(name):
            if reason := _why_unsupported(place, class_name):
                raise etude.EtudeError(f"{name} is not supported, since {reason}.")
            module = importlib.import_module(place)
    except (ImportError, SyntaxError) as error:
        raise etude.EtudeError(f"{name} cannot be imported: {error}.") from None
    members = {"etude_name": name, "etude_option_types": _option_types(getattr(module, class_name))}
    return type(game_id, (TextArenaEnv,), members)


def _why_unsupported(module: str, class_name: str) -> str | None:
    """The registry says neither how many play nor what a game calls, so its source is read."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        return "the installed TextArena lacks its code"
    source = Path(spec.origin).read_text(encoding="utf-8")
    if "SinglePlayerState" not in source:
        return "it is not a single-player game"
    if "OpenRouter" in source:
        return "it calls a hosted model"
    return _UNSUPPORTED.get(class_name)


def _option_types(game: type[Any]) -> dict[str, Any]:
    hints = typing.get_type_hints(game.__init__)
    parameters = inspect.signature(game).parameters
    return {name: hints.get(name, type(parameter.default)) for name, parameter in parameters.items()}


@contextmanager
def _without_downloads(name: str) -> Iterator[None]:
    """The word games call `nltk.download` whenever they are imported or made, even if the data is there."""
    try:
        with mock.patch("nltk.download", lambda *_, **__: True):
            yield
    except LookupError as error:
        if "nltk" not in str(error):
            raise
        raise etude.EtudeError(
            f"{name} needs NLTK's word data, and Etude downloads none. "
            "Run: python -m nltk.downloader words averaged_perceptron_tagger_eng"
        ) from None


def _seed_of(task: Mapping[str, Any]) -> int:
    """`etude ask` gives the seed as its question."""
    seed = str(task.get("seed", task.get("question"))).strip()
    if not seed.isdecimal():
        raise etude.EtudeError(f"A game's task needs a whole number as its `seed`, not {seed!r:.80}.")
    return int(seed)


@cached_for_class
def _generate(env: type[TextArenaEnv]) -> list[dict[str, Any]]:
    """The tasks of both splits: one for each different start, or one for each seed where starts are few."""
    first_seeds: dict[str, int] = {}
    for seed in range(env.seeds):
        first_seeds.setdefault(_Match(env, seed).start_digest(), seed)
    if len(first_seeds) >= min(_FEWEST_STARTS, env.seeds):
        return [{"id": str(seed), "seed": seed, "start": start} for start, seed in first_seeds.items()]
    log.warning(
        "%s has few different starts (%d in %d seeds). Its test tasks are new seeds, and their starts are not new.",
        env.etude_name,
        len(first_seeds),
        env.seeds,
    )
    return [{"id": str(seed), "seed": seed} for seed in range(env.seeds)]
