"""Property tests of the form "any input is refused, or else ...", which fail if nearly every input is refused."""

from hypothesis import given
from hypothesis import strategies as st


def assert_often_accepted(check, *strategies, share=0.15):
    """Run `check` on generated input. It returns True where the input was accepted and its assertions were reached."""
    outcomes = []

    @given(st.tuples(*strategies))
    def run(arguments):
        outcomes.append(check(*arguments))

    run()
    assert outcomes.count(True) >= share * len(outcomes), f"{outcomes.count(True)} of {len(outcomes)} were accepted"
