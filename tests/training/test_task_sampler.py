from collections import Counter

from etude.core.task import as_task
from etude.training.task_sampler import SamplerState, TaskSampler
from tests.learning.test_learner import group

TASKS = [as_task({"topic": str(number % 5)}, number) for number in range(40)]


def picks(revisit, steps=60):
    """Only the first four tasks ever disagree."""
    sampler, counts = TaskSampler(TASKS, SamplerState(), 0), Counter()
    for _ in range(steps):
        tasks = sampler.pick(4, revisit)
        assert len({task.id for task in tasks}) == 4
        counts.update(task.id for task in tasks)
        sampler.observe([[e.model_copy(update={"task_id": t.id}) for e in group(0, int(t.id) < 4)] for t in tasks])
    return counts


def test_without_revisits_every_task_comes_once_an_epoch():
    assert set(picks(0, steps=20).values()) == {2}


def test_tasks_that_disagree_get_more_steps_and_none_is_dropped():
    counts = picks(0.5)
    assert sum(counts[str(number)] for number in range(4)) > 0.4 * counts.total()
    assert len(counts) == len(TASKS)


def test_tasks_of_a_topic_come_together():
    tasks = [as_task(dict(task), number) for number, task in enumerate(TASKS)]
    for task in tasks:
        task.topic = task["topic"]
    sampler = TaskSampler(tasks, SamplerState(), 0)
    topics = [{task["topic"] for task in sampler.pick(4)} for _ in range(10)]
    assert all(len(found) == 1 for found in topics)
    assert len(set.union(*topics)) == 5
