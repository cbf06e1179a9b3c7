"""A split's tasks for one database: the generated ones, in the user's words, and the user's real questions."""

from collections.abc import Iterator

import etude
from etude.envs.sql.database import Database
from etude.envs.sql.questions import generate
from etude.envs.sql.questions.collect import Candidate
from etude.envs.sql.questions.held_out import held_out_shapes
from etude.envs.sql.questions.schema.profile import profile_of
from etude.envs.sql.questions.user.examples import RealQuestion, added_weight, example_tasks
from etude.envs.sql.questions.user.notes import Note
from etude.envs.sql.questions.user.vocabulary import learn_notes, learn_questions
from etude.envs.sql.syntax import tidy


def candidates(
    database: Database,
    split: str,
    seconds: float,
    notes: tuple[Note, ...],
    examples: list[RealQuestion],
    share: float = 1,
) -> Iterator[Candidate]:
    """Yield tasks and rejections. `share` is this database's part of the split. Real questions are only trained on."""
    is_test = split == "test"
    profile = profile_of(database, seconds)
    if not profile.entities and share == 1:
        raise etude.EtudeError(f"{database.place}: no table has rows to ask about.")
    learn_notes(profile, notes, reports_misfits=share == 1 and not is_test)
    learn_questions(profile, (example.question for example in examples))
    real = example_tasks(examples)
    added = list(added_weight(profile, real, seconds))
    real_questions = {task["question"].casefold() for task in (*real, *added)}
    real_queries = {tidy(database, task["sql"]) for task in (*real, *added)}
    real_shapes = {shape for sql in real_queries for shape in held_out_shapes(sql)}
    openers = tuple(opener.casefold() for opener in profile.openers)
    if not is_test:
        yield from real
    count = max(round(generate.COUNTS["test" if is_test else "train"] * share), 1)
    for found in generate.candidates(profile, split, count, seconds):
        if isinstance(found, str):
            yield found
            continue
        question = found["question"].casefold()
        has_real_wording = found.get("unseen") == "wording" and question.startswith(openers)
        is_trained_on = found["sql"] in real_queries or has_real_wording or real_shapes & held_out_shapes(found["sql"])
        yield "a real question is like it" if question in real_questions or (is_test and is_trained_on) else found
    if not is_test:
        yield from added
