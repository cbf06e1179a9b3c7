"""The GPU's path. All but its kernels also runs on a CPU."""

import pytest
import torch

import etude
from etude.learning.gradients import Gradients
from etude.learning.objective import Objective
from etude.models.layers.attention import BlockPlan, Branch
from etude.models.layers.flex_attention import FlexPlan
from tests.tiny import Colours, Library, perturb


@pytest.fixture(scope="module")
def examples(model):
    policy, tasks = perturb(etude.LocalPolicy(model, device="cpu")), [{"question": f"{n} " * 30} for n in range(3)]
    return etude.grpo(etude.roll_out(Library, tasks, policy, seed=0, group_size=4, max_turns=2, max_tokens=24))


def gradient(model, examples, prepare=lambda policy: None, **settings):
    policy = perturb(etude.LocalPolicy(model, **{"device": "cpu", "precision": "fp32"} | settings))
    gradients = Gradients(policy, policy.settings)
    prepare(policy)
    gradients.log_probs(examples, Objective.of(examples, None, policy.settings).to(policy.engine.device))
    return torch.cat([weight.grad.flatten().cpu() for weight in policy.engine.adapter.weights.values()]), policy


@pytest.mark.parametrize("settings", [{}, {"tree_tokens": 64}, {"engine": "plain"}])
def test_checkpointing_keeps_less_and_gives_the_same_gradient(model, examples, settings):
    found, kept = [], []
    for checkpointing in False, True:
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x):
            found.append(gradient(model, examples, activation_checkpointing=checkpointing, **settings)[0])
        kept.append(sum(sizes))
    torch.testing.assert_close(*found)
    assert found[0].any() and kept[1] < kept[0] * 0.7


def short_of_memory(room):
    def prepare(policy):
        def fail(layer, given):
            if given[0].shape[1] > room:
                raise torch.OutOfMemoryError

        policy.engine.model.network.model.norm.register_forward_pre_hook(fail)

    return prepare


@pytest.mark.slow
def test_the_micro_batch_shrinks_until_it_fits_and_the_gradient_stays(model, examples):
    found, policy = gradient(model, examples, short_of_memory(100))
    assert policy.engine.tree_tokens in (96, 192)
    torch.testing.assert_close(found, gradient(model, examples)[0])
    with pytest.raises(etude.EtudeError, match="out of memory"):
        gradient(model, examples, short_of_memory(1))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("seed", range(3))
def test_flex_attention_sees_what_block_attention_does(seed):
    torch.manual_seed(seed)
    past = torch.randn(40, 4, 16)
    paths = [torch.arange(40)]
    size = 40
    news = torch.randint(1, 90, (6,)).tolist()
    for new in news:
        trunk = paths[int(torch.randint(len(paths), ()))]
        paths.append(torch.cat([trunk[: int(torch.randint(len(trunk), ()))], torch.arange(size, size + new)]))
        size += new
    branches = [Branch(path.numpy(), new) for path, new in zip(paths[1:], news, strict=True)]
    inputs = [torch.randn(1, heads, size - 40, 16) for heads in (4, 2, 2)]
    plans = [
        kind(branches, lambda _, new: torch.cat([past, new]), torch.device("cpu")) for kind in (BlockPlan, FlexPlan)
    ]
    torch.testing.assert_close(*(plan.attend(0, *inputs, 0.3) for plan in plans), atol=1e-5, rtol=1e-4)
    assert plans[0].positions.equal(plans[1].positions)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_that_fails_its_check_is_refused(model):
    with pytest.raises(etude.EtudeError, match="FlexAttention cannot be used here"):
        etude.Learner(etude.LocalPolicy(model, device="cpu", attention="flex"))  # a CPU has no backward pass for it


def test_a_stale_sample_is_weighted_by_its_capped_ratio(examples):
    example = etude.Example(examples[0].trace, examples[0].targets[:3], [1.0, -1.0, 1.0], "policy_gradient")
    objective = Objective.of([example], None, etude.Settings(), sampler_differs=True)
    logprobs = (objective.behaviour_N + torch.tensor([1.5, 0.5, 9]).log()).requires_grad_()
    objective(torch.arange(3), logprobs).backward()
    assert logprobs.grad.tolist() == pytest.approx([-1.5 / 3, 0.5 / 3, -2 / 3])


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.2)])
@pytest.mark.parametrize("tree_tokens", [64, 4096])
def test_flex_attention_with_checkpointing_on_a_gpu_gives_the_cpus_gradient(
    model, examples, precision, tolerance, tree_tokens
):
    expected = gradient(model, examples)[0]
    found = gradient(model, examples, device="cuda", attention="flex", precision=precision, tree_tokens=tree_tokens)[0]
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.gpu
def test_a_run_on_a_gpu_learns_in_bf16(model, tmp_path):
    settings = {"steps": 2, "warm_start_steps": 40, "warm_start_learning_rate": 0.02, "max_turns": 2}
    success = etude.train(Colours, model=model, run=tmp_path, device="cuda", precision="bf16", **settings).summary[
        "success"
    ]
    assert success["final"] > success["base"] + 0.3
