"""The advantages of steps that release 0.1.0 trained, and did not store."""

import pytest

import etude
from etude.serving.viewer.migration import restore_advantages
from tests.serving.viewer.runs import ask, change_settings, episode_of

STEP = "episodes/rl-000001.jsonl"


def restored(run):
    played = list(etude.read_episodes(run / STEP))
    restore_advantages(etude.Run(run), played)
    return [episode.advantages for episode in played]


def write_step_as_first_release(run, played):
    lines = [episode.model_dump_json(exclude={"advantages", "forked_at"}) + "\n" for episode in played]
    (run / STEP).write_text("".join(lines))


def test_no_advantage_is_made_up_for_a_step_of_a_method_that_stored_none(old_run):
    change_settings(old_run, method="mine.py:Mine")
    etude.write_episodes(old_run / STEP, [episode_of("t", 0), episode_of("t", 1)])
    [group] = ask(old_run, "groups", file=STEP)["groups"]
    assert [episode["advantage"] for episode in group["episodes"]] == [None, None]


@pytest.mark.slow
@pytest.mark.parametrize("was_resumed", [False, True])
def test_a_step_without_stored_advantages_shows_those_that_were_trained(root, old_run, was_resumed):
    trained = etude.Run(root / "hacked")
    played = list(etude.read_episodes(trained.path / STEP))
    assert any(episode.advantages[0] for episode in played)
    write_step_as_first_release(old_run, played)
    change_settings(
        old_run, **trained.settings.model_dump(include={"group_size", "advantage_scale", "negative_weight"})
    )
    if was_resumed:
        change_settings(old_run, method="grpo")
    assert restored(old_run) == [pytest.approx(episode.advantages) for episode in played]


@pytest.mark.parametrize(
    ("scale", "expected"), [("group", [-0.5, 1, None, -0.5, 1]), ("step", [-0.1, 0.2, None, -0.7, 1.4])]
)
def test_an_old_offline_step_compares_tasks_of_one_episode_as_it_did_in_training(old_run, scale, expected):
    """The two groups have spreads of 1 and 7, so their pooled spread is 5."""
    played = [episode_of(*given) for given in [("a", 0), ("a", 2), ("a", None), ("b", 0), ("c", 14)]]
    write_step_as_first_release(old_run, played)
    change_settings(old_run, group_size=4, advantage_scale=scale, negative_weight=0.5)
    shown = [None if values is None else values[0] for values in restored(old_run)]
    assert shown == pytest.approx(expected, abs=1e-5)
