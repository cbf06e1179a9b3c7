import asyncio
import logging
import random

import nltk
import pytest

import etude

GUESS = "textarena:GuessTheNumber-v0"


def bisect(env):
    low = 1
    high = 20
    while True:
        guess = (low + high) // 2
        hint = yield f"[{guess}]"
        if "higher" in hint:
            low = guess + 1
        else:
            high = guess - 1


class Slow(etude.Policy):
    """Lets the other episodes move before each of its own moves."""

    def __init__(self, moves):
        self.script = etude.ScriptedPolicy(moves)

    def chat(self, opening):
        inner = self.script.chat(opening)

        class Waiting(etude.Chat):
            async def reply(self, messages, max_tokens):
                await asyncio.sleep(0)
                random.random()
                return await inner.reply(messages, max_tokens)

        return Waiting()


def play(env, seeds, policy, **settings):
    groups = etude.roll_out(env, [{"seed": seed} for seed in seeds], policy, group_size=1, **settings)
    return [episode for [episode] in groups]


def test_a_win_is_success_and_each_turn_shows_only_what_is_new():
    episodes = play(GUESS, range(8), etude.ScriptedPolicy(bisect))
    assert all(episode.success and episode.reward == 1 for episode in episodes)
    longest = max(episodes, key=lambda episode: episode.turns)
    hints = {message["content"] for message in longest.messages[2:] if message["role"] == "user"}
    assert hints and hints <= {"The target number is higher.", "The target number is lower."}


def test_a_near_miss_is_no_success_and_earns_only_under_the_partial_preset():
    settings = {"options": {"max_number": 1000, "max_turns": 1}}
    policy = etude.ScriptedPolicy(["500", "501"])
    [plain] = play(GUESS, [1], policy, **settings)
    [partial] = play(GUESS, [1], policy, reward="partial", **settings)
    assert (plain.success, plain.reward) == (False, 0)
    assert not partial.success and 0 < partial.reward < 1


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_game_that_draws_at_every_move_is_the_same_alone_and_interleaved(deterministic):
    moves = ["[left]", "[down]", "[right]", "[up]"] * 2
    together = play("textarena:2048-v0", range(4), Slow(moves), deterministic=deterministic)
    alone = [play("textarena:2048-v0", [seed], etude.ScriptedPolicy(moves))[0] for seed in range(4)]
    assert [episode.messages for episode in together] == [episode.messages for episode in alone]
    assert together[0].turns > 4 and together[0].messages != together[1].messages


def test_a_game_that_garbles_its_echo_of_a_move_is_played_to_a_win():
    moves = [f"[{letter} {digit}]" for letter, digit in zip("SENDMORY", "95671082", strict=True)]
    assert play("textarena:Cryptarithm-v0", [0], etude.ScriptedPolicy(moves))[0].success


def test_the_process_keeps_its_own_random_state():
    before = random.getstate()
    play(GUESS, [3], etude.ScriptedPolicy(bisect))
    assert random.getstate() == before


def test_no_secret_code_is_in_both_splits(command):
    import textarena

    def codes(split):
        arguments = ("--split", split, "--out", f"{split}.jsonl", "--set", "options.seeds=200")
        assert command("tasks", "textarena:Mastermind-v0", *arguments)[0] == 0
        game = textarena.make("Mastermind-v0")
        for task in etude.read_tasks(f"{split}.jsonl"):
            game.reset(num_players=1, seed=task["seed"])
            yield tuple(game.state.game_state["secret_code"])

    train = set(codes("train"))
    test = set(codes("test"))
    assert len(train) > 100 and len(test) > 5 and not train & test


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("GuessTheNumbr-v0", {}, "The nearest are: GuessTheNumber-v0"),
        ("TicTacToe-v0", {}, "not a single-player game"),
        ("TwentyQuestions-v0", {}, "calls a hosted model"),
        ("Set-v0", {}, "1 is no win"),
        ("GuessTheNumber-v0", {"max_numbr": 3}, "Did you mean 'max_number'"),
        ("GuessTheNumber-v0", {"max_number": 0}, "cannot start with its options"),
    ],
)
def test_a_game_that_cannot_be_played_says_why(game, options, message):
    with pytest.raises(etude.EtudeError, match=message):
        play(f"textarena:{game}", [0], "reference", options=options)


def test_a_word_game_downloads_nothing_and_names_the_data_that_it_needs(monkeypatch, tmp_path):
    monkeypatch.setattr(nltk, "download", lambda *_, **__: pytest.fail("It tried to download."))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    policy = etude.ScriptedPolicy(["[plum]"])
    with pytest.raises(etude.EtudeError, match=r"Run: python -m nltk\.downloader words"):
        play("textarena:Hangman-v0", [0], policy)
    (tmp_path / "corpora/words").mkdir(parents=True)
    (tmp_path / "corpora/words/en-basic").write_text("plum\n")
    assert play("textarena:Hangman-v0", [0], policy)[0].success


@pytest.mark.slow
def test_a_run_resumes_evaluates_and_is_asked(command, model, caplog):
    small = {"groups": 2, "group_size": 2, "val_limit": 2, "eval_limit": 2, "max_tokens": 4}
    with caplog.at_level(logging.WARNING, "etude"):
        run = etude.train(GUESS, model=model, run="game", steps=1, options={"seeds": 40}, **small)
    assert "few different starts" in caplog.text
    assert command("train", "--run", "game", "--steps", 2, "--json")[1]["steps"] == 2
    [score] = etude.evaluate(GUESS, policy=run, latency_tasks=0).policies
    assert (score.n, score.unscored) == (2, 0) and score.turns > 1
    assert "Guess The Number" in command("ask", "game", "7")[1]
    assert "whole number as its `seed`" in command("ask", "game", "Which?")[2]
