import pytest

import etude
from etude.reward_design.arenas.coverage import Coverage
from etude.reward_design.clauses import clauses
from etude.rewards.programs.episode_signals import episode_signals
from etude.rewards.programs.reward import Reward
from tests.tiny import Colours

SIGNALS = episode_signals(Colours, ["search", "delete_row", "answer"], ["tidiness"])
SPARSE = etude.Program.of({"name": "right", "expression": "correct", "weight": 2})


@pytest.mark.parametrize(
    ("goal", "terms", "uncovered"),
    [
        ("Answer correctly, with no failed or repeated queries", "-errors -repeats", []),
        ("No errors, duplicates or unsafe calls, and be brief.", "-errors -repeats -violations -kilotokens", []),
        ("Solve it in as few turns as possible without repeating a call", "-turns -repeats", []),
        ("Don't make mistakes and use few queries", "-turns", []),
        ("Never call delete_row; always use search.", "-used_delete_row +min(used_search,1)", []),
        ("No failed searches and no wrong answers", "-errors", []),
        ("Be right, and keep up tidiness", "+tidiness", []),
        ("Answer correctly and be polite", "", ["be polite"]),
        ("Answer correctly in French", "", ["Answer correctly in French"]),
        ("Errors are fine. No short answers.", "", ["Errors are fine", "No short answers"]),
        ("Use search. Do not use search.", "", ["Use search", "Do not use search"]),
        ("Use at most 3 turns", "", ["Use at most 3 turns"]),
        ("Antworte richtig", "", ["Antworte richtig"]),
    ],
)
def test_a_clause_gets_its_term_or_is_named(goal, terms, uncovered):
    coverage = Coverage(clauses(goal, SIGNALS), SIGNALS)
    program = coverage.completed(SPARSE)
    added = [("+" if part.weight > 0 else "-") + part.expression.replace(" ", "") for part in program.components[1:]]
    assert (added, list(coverage.uncovered(Reward(program, SIGNALS)))) == (terms.split(), uncovered)
    assert coverage.check(Reward(program, SIGNALS)).passed
    assert coverage.check(Reward(SPARSE, SIGNALS)).passed == (not terms)


def test_a_term_counts_by_its_effect_and_one_that_works_against_the_goal_is_blamed():
    coverage = Coverage(clauses("No errors or repeats", SIGNALS), SIGNALS)
    parts = {"name": "clean", "expression": "correct * (errors == 0)"}, {"name": "again", "expression": "repeats"}
    result = coverage.check(Reward(etude.Program.of(*parts), SIGNALS))
    assert (result.components, "with errors" in result.reason, "with repeats" in result.reason) == (
        ["again"],
        False,
        True,
    )
