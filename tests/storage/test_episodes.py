import contextlib
import json

import pytest
from hypothesis import given, settings

import etude
from etude.learning.advantages import deviations
from etude.rewards.groups import by_task
from tests.storage.damage import as_lines, damaged

CALL = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"words": "fox"}'}}
EPISODE = {
    "format": 1,
    "id": "e",
    "task_id": "t",
    "task": {"question": "Which?", "slice": "easy"},
    "tools": [{"type": "function", "function": {"name": "search", "parameters": {}}}],
    "messages": [
        {"role": "user", "content": "Which?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
    ],
    "steps": [{"turn": 0, "tool": "search", "arguments": {"words": "fox"}, "result": "found", "reward": 0.5}],
    "traces": [{"tokens": [1, 2], "logprobs": [None, -0.5], "spans": [{"turn": 0, "start": 1, "stop": 2}]}],
    "end": "final",
    "success": True,
    "reward": 1,
    "components": {"success": 1},
    "weights": {"success": 1},
    "metrics": {"hops": 2},
    "verdict": {"judge": "j", "group": "g", "score": 0.5},
    "seconds": 2,
    "cost": 0.1,
}


def test_a_damaged_episode_is_refused_or_can_be_used_and_stored_again(tmp_path):
    accepted = []

    @settings(max_examples=60)
    @given(content=damaged([EPISODE]))
    def check(content):
        file = tmp_path / "episodes.jsonl"
        episodes = []
        file.write_bytes(content)
        with contextlib.suppress(etude.EtudeError):
            episodes = list(etude.read_episodes(file))
        assert sum(map(len, by_task(episodes))) == len(episodes)
        for episode in episodes:
            accepted.append(episode)
            assert not episode.turns or deviations([episode] * 2)[0].shape == (2, episode.turns)
        etude.write_episodes(file, episodes)
        assert len(list(etude.read_episodes(file))) == len(episodes)

    check()
    assert len(accepted) >= 12


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reward": float("inf")}, "its reward must be a finite number"),
        ({"components": {"speed": float("nan")}}, "its components.speed must be a finite number"),
        ({"advantages": [float("nan")]}, "its advantage must be a finite number"),
        ({"steps": [EPISODE["steps"][0] | {"turn": 1}]}, "a step's `turn` must be one of the episode's, from 0 to 0"),
        ({"messages": [{"role": None}]}, "a message needs a `role`"),
    ],
)
def test_an_episode_that_could_not_be_used_is_refused_with_its_line(tmp_path, change, cause):
    (tmp_path / "e.jsonl").write_bytes(as_lines([EPISODE, EPISODE | change]))
    with pytest.raises(etude.EtudeError, match=f"line 2: {cause}"):
        list(etude.read_episodes(tmp_path / "e.jsonl"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_episode_files_that_an_editor_saved_and_a_shell_joined_are_read(tmp_path, encoding):
    line = json.dumps(EPISODE | {"task_id": "Zoë"}, ensure_ascii=False) + "\r\n"
    (tmp_path / "e.jsonl").write_bytes(line.encode(encoding) * 2)
    assert [episode.task_id for episode in etude.read_episodes(tmp_path / "e.jsonl")] == ["Zoë", "Zoë"]
