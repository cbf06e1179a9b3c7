"""Finds the split of a run that release 0.1.0 began. It stored only digests, so the split is drawn again as it was."""

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.task import Task, fingerprint
from etude.evaluation.splits.identity import task_keys, trained_on
from etude.evaluation.splits.splits import NO_TRAINING_TASK, Splits, sample
from etude.rollout.batch import openings
from etude.rollout.gather import TaskSource, usable
from etude.rollout.setup import Setup
from etude.storage.sides import Sides, prompt_key


def seeded_splits(
    setup: Setup, tasks: TaskSource, val_tasks: TaskSource, eval_tasks: TaskSource, earlier: Sides
) -> Splits:
    """Each split that isn't given is a sample of a tenth of the rows, by the run's seed."""
    settings = setup.settings
    train = usable(setup, tasks, "train")
    tenth = max(len(train) // 10, 1) if len(train) >= 4 else 0
    if eval_tasks is None and tasks is not None:
        test = sample(train, tenth, derive_seed(settings.seed, "test"))
    else:
        test = usable(setup, eval_tasks, "test")
    train = _without(train, test)
    if val_tasks is None:
        validation = sample(train, min(tenth, settings.val_limit), derive_seed(settings.seed, "validation"))
    else:
        validation = _without(usable(setup, val_tasks, "validation"), test)
    train = _without(train, validation)
    if not train:
        raise EtudeError(NO_TRAINING_TASK)
    sides = Sides(*(_all_keys(setup, split) for split in (train, validation, test)))
    # Such a split may have a test task in training too, under other fields. Reports know that one by its prompt.
    leaked = [task for task, seen in zip(test, trained_on(setup, test, sides), strict=True) if seen]
    if leaked:
        sides.prompts.update(map(prompt_key, openings(setup, leaked)))
    return Splits(train, sample(validation, settings.val_limit), sample(test, settings.eval_limit), earlier | sides)


def _all_keys(setup: Setup, tasks: list[Task]) -> set[str]:
    return {key for keys in task_keys(setup, tasks) for key in keys}


def _without(tasks: list[Task], held_out: list[Task]) -> list[Task]:
    taken = set(map(_identity, held_out))
    return [task for task in tasks if _identity(task) not in taken]


def _identity(task: Task) -> str:
    content = {name: value for name, value in task.items() if name not in ("id", "split")}
    return task.identity or fingerprint(content or task.id)
