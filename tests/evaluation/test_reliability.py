import pytest

import etude


def episodes(**results):
    return [etude.Episode(task_id=task, success=bool(won)) for task, wins in results.items() for won in wins]


def test_pass_hat_k_is_the_chance_that_k_episodes_all_succeed():
    played = episodes(always=[1, 1, 1, 1], mostly=[1, 0, 1, 1], never=[0, 0, 0, 0])
    assert [etude.pass_hat_k(played, k) for k in (1, 2, 4)] == pytest.approx([7 / 12, 1.5 / 3, 1 / 3])


def test_an_episode_that_broke_is_a_failure():
    assert etude.pass_hat_k([*episodes(a=[1]), etude.Episode(task_id="a", error="Late")], 1) == 0.5


@pytest.mark.parametrize(("k", "message"), [(2, "task b has 1"), (0, "k of 1 or more")])
def test_too_few_episodes_are_refused(k, message):
    with pytest.raises(etude.EtudeError, match=message):
        etude.pass_hat_k(episodes(a=[1, 1], b=[1]), k)
