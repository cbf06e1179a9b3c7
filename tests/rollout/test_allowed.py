import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from etude.core.settings import Settings
from etude.envs.lockers import LockersEnv
from etude.policies.exported import Export
from etude.policies.vllm import VllmAdapters, VllmPolicy
from etude.rendering.patterns import matches
from etude.rollout.fork import fork_episode
from etude.rollout.gather import usable
from etude.rollout.setup import Setup
from tests.scaling.vllm_stand_in import standing_in
from tests.tiny import Colours, perturb

HOT = 50  # a tiny model then takes every branch about equally often
ODD = ['say "hi"', "C:\\new", "two\nlines", "Zoë 😀", "", "<|im_end|>", "</tool_call>", "a)"]
CONTROLS = "a <|im_end|><|im_start|> </tool_call> [b]"
QUERY = r"""
start: "get"i " " list  // a comment with a "quote
list: ITEM | "(" list "," list ")"
ITEM: "\"" /[a\\\n]/ "\"" | "é".."ê"
"""


class Form(etude.Env):
    """Fill it in."""

    def prompt(self):
        return "Go"

    @etude.tool(final=True)
    def send(self, text: str, count: int = 0, price: float = 0, tags: list[str] | None = None) -> None:
        pass


def form(**answers):
    return type("Limited", (Form,), {"allowed": lambda self, tool, argument: answers.get(argument)})


class Maze(etude.Env):
    """Walk."""

    room = "a"

    def prompt(self):
        return "Go"

    def allowed(self, tool, argument):
        if tool == "go":
            return [self.room + turn for turn in "lr"] if len(self.room) < 3 else []
        return etude.Pattern(f"{self.room}[0-9]") if len(self.room) == 3 else []

    @etude.tool
    def go(self, room: str) -> str:
        self.room = room
        return "ok"

    @etude.tool(final=True)
    def stay(self, word: str) -> None:
        pass

    def reference(self):
        return [("go", {"room": "al"}), ("go", {"room": "all"}), ("stay", {"word": "all1"})]

    def success(self, episode):
        return (episode.answer or "").startswith("al")

    @classmethod
    def tasks(cls, data, split):
        return [{"serial": f"{split}{number}"} for number in range(6)]

    @classmethod
    def identity(cls, task, data):
        return task.get("serial")


@pytest.fixture(scope="module", params=["smollm2", "qwen3"], ids=["terse", "native"])
def policy(request, models):
    return perturb(etude.LocalPolicy(models(request.param)))


def sampled(env, policy, n=8, **settings):
    return etude.roll_out(env, [{}], policy, group_size=n, seed=0, temperature=HOT, **settings)[0]


def played(env, *moves, **settings):
    return etude.roll_out(env, [{}], etude.ScriptedPolicy(moves), group_size=1, **settings)[0][0]


def assert_scored_as_sampled(policy, episodes):
    traces = [trace for episode in episodes for trace in episode.traces]
    for trace, scores in zip(traces, policy.log_probs(traces), strict=True):
        assert trace.sampled
        assert [scores[at] for at in trace.sampled] == pytest.approx(
            [trace.logprobs[at] for at in trace.sampled], abs=1e-4
        )


def is_walk(episode):
    first, second, last = (next(iter(step.arguments.values())) for step in episode.steps)
    has_errors = any(step.error for step in episode.steps)
    return not has_errors and first in ("al", "ar") and second[:-1] == first and re.fullmatch(second + r"\d", last)


def test_a_model_writes_only_listed_values_and_may_leave_optional_arguments_out(policy):
    env = form(text=ODD, count=range(-1, 12, 11), price={0.5, 1e-7}, tags=["x", '"'])
    episodes = sampled(env, policy, 48, max_turns=1, max_tokens=200)
    calls = [episode.steps[0].arguments for episode in episodes if episode.end == "final"]
    assert len(calls) == 48 and {call["text"] for call in calls} == set(ODD)
    assert {call.get("count") for call in calls} == {None, -1, 10}
    assert {call.get("price") for call in calls} == {None, 0.5, 1e-7}
    assert {tag for call in calls for tag in call.get("tags") or ()} == {"x", '"'}
    assert_scored_as_sampled(policy, episodes)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (etude.Pattern(r'["\\\né/]{2}'), r'["\\\né/]{2}'),
        (etude.Pattern(grammar=QUERY), r'(?i:get) ([(,)éê]|"[a\\\n]")+'),
    ],
)
def test_a_model_writes_only_what_a_pattern_matches_once_it_is_unescaped(policy, pattern, expected):
    env = form(text=pattern, count=etude.Pattern(r"\d\d"), price=etude.Pattern(r"1\.\d0"), tags=[[]])
    episodes = [episode for episode in sampled(env, policy, 24, max_turns=1) if episode.end == "final"]
    calls = [episode.steps[0].arguments for episode in episodes]
    assert len(calls) >= 20 and all(re.fullmatch(expected, call["text"]) for call in calls)
    assert set('"\\\né') <= set("".join(call["text"] for call in calls))
    assert all(10 <= call.get("count", 10) < 100 and 1 <= call.get("price", 1) < 2 for call in calls)
    assert any("count" in call for call in calls) and any("price" in call for call in calls)
    assert_scored_as_sampled(policy, episodes)


@pytest.mark.parametrize(
    "answer",
    [
        [CONTROLS],
        etude.Pattern(re.escape(CONTROLS)),
        etude.Pattern(grammar=f"start: {json.dumps(CONTROLS)}"),
    ],
)
def test_a_value_that_looks_like_a_control_token_stays_text(policy, answer):
    env = form(text=answer, count=[1], price=[1], tags=[[]])
    for episode in sampled(env, policy, 2, max_turns=1, max_tokens=200):
        [trace] = episode.traces
        assert episode.answer == CONTROLS
        assert policy.renderer.template.controls["<|im_start|>"] not in trace.tokens[trace.spans[0].start :]


def test_a_regular_expression_matches_the_texts_that_pythons_does():
    atoms = [".", "a", '"', r"\\", r"\n", "\n", re.escape("\n"), r"\s", r"\W", "[^a]", r'[\]"]', r"\x22", "é", "/", "n"]
    wrappers = ["{}", "{}*", "(?s:{})", "(?i:{})", "(?:{}|n)?"]
    pieces = st.builds(str.format, st.sampled_from(wrappers), st.sampled_from(atoms))
    outcomes = []

    @settings(max_examples=25)
    @given(st.lists(pieces, min_size=1, max_size=2).map("".join))
    def compare(regex):
        for text in ["", *'aN"\\\n\t\x01é/]', "\\n", '""', "\n\n", 'a"']:
            outcomes.append(matches(etude.Pattern(regex), "string", json.dumps(text, ensure_ascii=False)))
            assert outcomes[-1] == bool(re.fullmatch(regex, text)), text

    compare()
    assert sum(outcomes) > len(outcomes) / 20


def test_each_turn_has_its_own_mask_which_is_stored_and_trained_under(policy, tmp_path):
    etude.write_episodes(tmp_path / "walks.jsonl", sampled(Maze, policy))
    episodes = list(etude.read_episodes(tmp_path / "walks.jsonl"))
    assert all(map(is_walk, episodes)) and len({episode.answer for episode in episodes}) > 4
    assert_scored_as_sampled(policy, episodes)
    [trace] = episodes[0].traces
    assert len({trace.grammar_of(span) for span in trace.spans}) == 3
    assert len(trace.rules) == len(set(trace.rules)) < sum(len(span.rules) for span in trace.spans)
    [trace] = sampled(Colours, policy, 1, max_turns=2)[0].traces
    assert not trace.rules and {trace.grammar_of(span) for span in trace.spans} == {trace.grammar}


def test_a_span_that_names_a_missing_rule_is_refused_with_its_line(policy, tmp_path):
    [episode] = sampled(Maze, policy, 1)
    episode.traces[0].rules.pop()
    etude.write_episodes(tmp_path / "cut.jsonl", [episode])
    with pytest.raises(etude.EtudeError, match="line 1: a span's `rules`"):
        list(etude.read_episodes(tmp_path / "cut.jsonl"))


def test_imitation_of_a_demonstration_is_unmasked(policy):
    [example] = etude.imitation([played(Maze, *Maze().reference())], policy)
    assert not example.as_sampled and not example.trace.rules and example.targets == example.trace.written


def test_a_fork_goes_on_under_the_mask_of_its_own_state(policy):
    [episode] = sampled(Maze, policy, 1)
    setup = Setup.of(Maze)
    forks = fork_episode(setup, usable(setup, [{"serial": "0"}], "train")[0], episode, 1, 8, policy, HOT, 0)
    assert all(is_walk(fork) and fork.steps[0].arguments == episode.steps[0].arguments for fork in forks)
    assert len({fork.steps[1].arguments["room"] for fork in forks}) == 2
    assert_scored_as_sampled(policy, forks)


def test_each_agent_of_a_team_has_its_own_mask(policy):
    class Terse(LockersEnv):
        async def allowed(self, tool, argument):
            return [f"{self.agent} {number}" for number in (1, 2)] if tool == "message" else []

    task = {"wanted": "hat", "lockers": {"cup": 2, "hat": 7}}
    [episodes] = etude.roll_out(Terse, [task], policy, group_size=2, max_turns=3, max_tokens=80)
    for episode in episodes:
        assert [step.arguments["text"][:-2] for step in episode.steps] == ["seeker", "keeper", "seeker"]
    assert_scored_as_sampled(policy, episodes)


def test_vllm_samples_under_each_turns_mask_as_the_learner_scores(model, tmp_path):
    local = perturb(etude.LocalPolicy(model))
    local.save(tmp_path)
    with standing_in(model) as vllm:
        served = Settings(model=model, vllm=vllm.url)
        VllmAdapters(served).load("trained", tmp_path)
        remote = VllmPolicy(served)
        remote.adapter = "trained"
        episodes = sampled(Maze, remote, 1)
    assert all(map(is_walk, episodes))
    assert_scored_as_sampled(local, episodes)


def test_the_ratio_is_one_in_training_and_the_final_test_and_ask_keep_the_mask(model, tmp_path, command):
    quick = {"groups": 2, "group_size": 4, "eval_limit": 1, "val_limit": 0, "steps": 1, "skip_ties": False}
    run = etude.train(Maze, model=model, run=tmp_path / "run", temperature=3, **quick)
    [row] = run.metrics()
    assert row["ratio_gap"] < 1e-3 and row["grad_norm"] > 0 and all(map(is_walk, run.episodes()))
    assert all(map(is_walk, etude.read_episodes(run.path / "eval" / "final.jsonl")))
    status, asked, _ = command("ask", run.path, "Where?", "--env", f"{__file__}:Maze", "--json")
    assert status == 0 and re.fullmatch(r"a[lr]{2}\d", asked["answer"])


@pytest.mark.parametrize(
    ("answers", "arguments", "refusal"),
    [
        ({"text": ODD}, {"text": "two\nlines", "tags": None}, None),
        ({"text": ["a", "b"]}, {"text": "A"}, 'send(text="A"). It must be one of: "a", "b"'),
        ({"count": [3]}, {"text": "", "count": "3"}, None),
        ({"count": range(10, 30)}, {"text": "", "count": 0}, "19, and 10 more"),
        ({"price": etude.Pattern(r"\d\.\d\d")}, {"text": "", "price": 1.5}, None),
        ({"price": etude.Pattern(r"\d\.\d\d")}, {"text": "", "price": 1.505}, r"It must match: \d\.\d\d"),
        ({"text": etude.Pattern("a|b")}, {"text": "ab"}, "It must match: a|b"),
        ({"text": etude.Pattern(r"^\d+$")}, {"text": 12}, None),
        ({"text": etude.Pattern(grammar=QUERY)}, {"text": 'GET ("\n",ê)'}, None),
        ({"text": etude.Pattern(grammar=QUERY)}, {"text": "get (é"}, 'send(text="get (é")'),
        ({"text": etude.Pattern(grammar='start: "a" "b"\n%ignore /\\s+/')}, {"text": "a\n b"}, None),
        ({"tags": ["x"]}, {"text": "", "tags": None}, None),
        ({"tags": ["x"]}, {"text": "", "tags": ["x", "y"]}, 'Each item must be one of: "x"'),
        ({"tags": [[], ["x", "y"]]}, {"text": "", "tags": ["x", "y"]}, None),
        ({"tags": [[], ["x", "y"]]}, {"text": "", "tags": ["x"]}, 'It must be one of: ["x", "y"], []'),
    ],
)
def test_a_scripted_call_outside_the_mask_is_refused_and_the_model_is_told(answers, arguments, refusal):
    episode = played(form(**answers), ("send", arguments))
    assert (episode.end, episode.steps[0].error) == (("stopped", True) if refusal else ("final", False))
    if refusal:
        told = episode.messages[-1]["content"]
        assert told.startswith("Error: not allowed in this turn: ") and told.endswith(refusal)


def test_an_endpoints_call_of_an_uncallable_tool_is_refused(server):
    call = {"id": "1", "type": "function", "function": {"name": "stay", "arguments": '{"word": "all1"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    server.answer = lambda request: (200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
    [episode] = sampled(Maze, etude.load_policy(server.policy), 1, max_turns=2)
    assert episode.end == "max_turns" and episode.answer is None
    assert server.seen[1]["messages"][-1]["content"] == "Error: not allowed in this turn: stay cannot be called"


def test_an_exports_grammar_for_llama_cpp_has_the_listed_values():
    class Asking(etude.Policy):
        def chat(self, opening):
            self.opening = opening
            return etude.ScriptedPolicy([]).chat(opening)

    asking = Asking()
    sampled(Maze, asking, 1)
    opening = asking.opening
    export = Export(kind="gguf", base="", settings={"mask": True}, limits={}, native=None, tools=[], allows_text=False)
    grammar = export.gbnf(opening.tools, False, opening.form, opening.allowed)
    assert r'"room=" ("\x22al\x22" | "\x22ar\x22")' in grammar and "stay" not in grammar


def test_with_no_callable_tool_the_episode_stops_and_is_scored_or_the_model_must_speak(policy):
    stuck = type(
        "Stuck", (Maze,), {"allowed": lambda self, tool, argument: ["b"] if (tool, self.room) == ("go", "a") else []}
    )
    for episode in sampled(stuck, policy, 2):
        assert (episode.end, episode.turns, episode.reward) == ("stopped", 1, 0)
    talking = type("Talking", (form(text=[]),), {"respond": lambda self, text: None})
    for episode in sampled(talking, policy, 2, max_tokens=4):
        assert episode.answer and not episode.steps
        assert "send" not in episode.traces[0].grammar_of(episode.traces[0].spans[0]).partition("TEXT:")[0]


@pytest.mark.parametrize(
    ("argument", "answer", "cause"),
    [
        ("text", etude.Pattern("(a"), "unclosed group"),
        ("text", etude.Pattern("(?=a)a"), "look-around"),
        ("text", etude.Pattern(r"[^\s\S]"), "matches no string"),
        ("text", etude.Pattern(grammar="start: missing"), "missing"),
        ("text", etude.Pattern(grammar="start: %json {}"), "%json is not supported"),
        ("text", etude.Pattern(), "takes one text"),
        ("text", "red", "Return None, a list of values"),
        ("text", [object()], "has no JSON form"),
        ("price", [float("nan")], "not JSON compliant"),
        ("count", etude.Pattern("one|two"), "matches no integer"),
        ("count", etude.Pattern(grammar='start: "1"'), "the type is integer"),
    ],
)
def test_a_bad_answer_names_the_tool_and_the_argument(argument, answer, cause):
    with pytest.raises(etude.EtudeError, match=rf"Limited.allowed\('send', '{argument}'\), task 0: .*{cause}"):
        played(form(**{argument: answer}), ("send", {"text": ""}))


@pytest.mark.parametrize(
    ("allowed", "kinds", "words"),
    [
        (Maze.allowed, [], ""),
        (lambda self, tool, argument: etude.Pattern("al" if self.room == "a" else "("), ["bad_mask"], "'go', 'room'"),
        (lambda self, tool, argument: ["al", "all1"], ["reference_forbidden"], 'go(room="all")'),
        (lambda self, tool, argument: [], ["nothing_allowed", "reference_fails", "flat_reward"], "leaves no tool"),
    ],
)
def test_check_finds_a_bad_mask_and_one_that_forbids_the_reference(model, allowed, kinds, words):
    checked = etude.check(type("Checked", (Maze,), {"allowed": allowed}), model=model)
    assert [finding.kind for finding in checked.findings] == kinds and checked.passed == (not kinds)
    assert words in "".join(finding.message for finding in checked.findings)
