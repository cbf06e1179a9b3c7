"""On-policy distillation moves the student towards a local teacher, or one on a vLLM server."""

import pytest

import etude
from etude.core.episode import Trace
from tests.tiny import Colours, perturb

QUICK = {"groups": 4, "group_size": 4, "max_turns": 1, "val_limit": 0, "eval_limit": 2, "learning_rate": 0.005}

pytestmark = pytest.mark.usefixtures("no_curve")


@pytest.fixture
def train(model, tmp_path):
    def run(teacher, **settings):
        settings = {"model": model, "teacher": teacher, "steps": 1, **QUICK, **settings}
        return etude.train(Colours, run=tmp_path / "run", method="distill", **settings)

    return run


@pytest.fixture
def teacher(model):
    return perturb(etude.LocalPolicy(model))


def test_the_student_comes_to_choose_as_its_local_teacher_does(train, model, tmp_path):
    taught = etude.LocalPolicy(model)
    script = etude.ScriptedPolicy([("say", {"colour": "blue"})])
    [group] = etude.roll_out(Colours, [{"colour": "blue"}], script, group_size=1)
    learner = etude.Learner(taught, learning_rate=0.01)
    for _ in range(15):
        learner.update(etude.imitation(group, taught))
    taught.save(tmp_path / "blue")
    run = train(str(tmp_path / "blue"), steps=10)
    answers = [episode.answer for episode in run.episodes()]
    assert answers[:16].count("blue") < 8 and answers[-16:].count("blue") > 13
    assert run.metrics()[-1]["teacher_kl"] < 0.3 * run.metrics()[0]["teacher_kl"]


def grading(teacher, spelling):
    def answer(request):
        tokens = request["prompt"]
        trace = Trace(tokens=tokens[:1], logprobs=[None])
        trace.add_turn(tokens[1:], [None] * len(tokens[1:]))
        [logprobs] = teacher.log_probs([trace], as_sampled=False)
        entries = [
            {str(token): {"logprob": logprob, "decoded_token": spelling(teacher.renderer.template.text([token]))}}
            for token, logprob in zip(tokens[1:], logprobs[1:], strict=True)
        ]
        return 200, {"choices": [{"prompt_logprobs": [None, *entries]}]}

    return answer


def test_a_vllm_teacher_gives_the_gaps_of_the_same_local_one(train, teacher, server):
    server.answer = grading(teacher, str)
    run = train(server.policy, grammar=False, temperature=1, max_tokens=4, groups=2, group_size=2, requests=1)
    traces = [trace for episode in run.episodes() for trace in episode.traces]
    graded = zip(traces, teacher.log_probs(traces), strict=True)
    gaps = [trace.logprobs[at] - own[at] for trace, own in graded for at in trace.sampled]
    assert run.metrics()[0]["teacher_kl"] == pytest.approx(sum(gaps) / len(gaps), abs=1e-4)
    assert server.paths == ["/v1/completions"] * 4


def test_a_teacher_that_cannot_grade_these_tokens_is_refused(train, teacher, server):
    with pytest.raises(etude.EtudeError, match="needs a model to grade"):
        train("reference")
    server.answer = grading(teacher, lambda text: "other")
    with pytest.raises(etude.EtudeError, match="another tokenizer"):
        train(server.policy, requests=1)
    server.answer = lambda request: (200, {"choices": [{"text": "."}]})
    with pytest.raises(etude.EtudeError, match="gives no `prompt_logprobs`"):
        train(server.policy, requests=1)
