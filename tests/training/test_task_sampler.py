from collections import Counter

import etude
from etude.core.task import as_task
from etude.rollout.setup import Setup
from etude.training.task_sampler import SamplerState, TaskSampler, find_topics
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


def test_tasks_that_share_a_system_prompt_fill_a_batch_from_two_topics():
    class Manuals(etude.Env):
        def system(self):
            return f"Manual {self.task['topic']}"

        def prompt(self):
            return "Go."

        @etude.tool
        def open(self, page: str) -> None:
            pass

        def allowed(self, tool, argument):
            masked.append(tool)

    masked = []
    tasks = [as_task({"topic": str(number % 5)}, number) for number in range(80)]
    find_topics(Setup.of(Manuals), tasks)
    assert not masked, "a mask for every task would take minutes"
    sampler = TaskSampler(tasks, SamplerState(), 0, batch=16)
    assert max(len({task["topic"] for task in sampler.pick(16)}) for _ in range(5)) == 2
