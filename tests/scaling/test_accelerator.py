"""The GPU's path. All but its kernels also runs on a CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import etude
from etude.engine.distribution import DeviceDistribution, Distribution
from etude.learning.gradients import Gradients
from etude.learning.objective import Objective
from etude.models.layers.attention import BlockPlan, Branch, Scoring
from etude.models.layers.flex_attention import FlexPlan
from etude.models.layers.table_attention import TablePlan
from tests.scaling.second_device import SETTINGS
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


def short_of_memory(room, error=torch.OutOfMemoryError):
    def prepare(policy):
        def fail(layer, given):
            if given[0].shape[1] > room:
                raise error

        policy.engine.model.network.model.norm.register_forward_pre_hook(fail)

    return prepare


@pytest.mark.slow
def test_the_micro_batch_shrinks_until_it_fits_and_the_gradient_stays(model, examples):
    found, policy = gradient(model, examples, short_of_memory(100))
    assert policy.engine.tree_tokens in (96, 192)
    torch.testing.assert_close(found, gradient(model, examples)[0])
    with pytest.raises(etude.EtudeError, match="out of memory"):
        gradient(model, examples, short_of_memory(1))
    on_a_mac = RuntimeError("MPS backend out of memory (MPS allocated: 9.0 GB)")
    assert gradient(model, examples, short_of_memory(100, on_a_mac))[1].engine.tree_tokens in (96, 192)
    with pytest.raises(RuntimeError, match="another fault"):
        gradient(model, examples, short_of_memory(100, RuntimeError("another fault")))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("other", "window"), [(FlexPlan, None), (TablePlan, None), (TablePlan, 20)])
def test_an_accelerators_attention_sees_what_block_attention_does(seed, other, window):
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
    plans = [kind(branches, lambda _, new: torch.cat([past, new]), torch.device("cpu")) for kind in (BlockPlan, other)]
    torch.testing.assert_close(*(plan.attend(0, *inputs, Scoring(0.3, window)) for plan in plans), atol=1e-5, rtol=1e-4)
    assert plans[0].positions.equal(plans[1].positions)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_that_fails_its_check_is_refused(model):
    with pytest.raises(etude.EtudeError, match="FlexAttention cannot be used here"):
        etude.Learner(etude.LocalPolicy(model, device="cpu", attention="flex"))  # a CPU has no backward pass for it


def test_one_call_of_attention_reads_only_its_own_keys_where_they_are_few():
    past = torch.randn(100, 4, 16)
    past[:90] = torch.nan
    branches = [Branch(torch.tensor([90, 95, 100 + number]).numpy(), 1) for number in range(2)]
    inputs = [torch.randn(1, heads, 2, 16) for heads in (4, 2, 2)]
    plans = [kind(branches, lambda _, new: torch.cat([past, new]), past.device) for kind in (BlockPlan, TablePlan)]
    torch.testing.assert_close(*(plan.attend(0, *inputs, Scoring()) for plan in plans))


def test_a_draw_on_a_device_is_the_cpus_and_never_lands_on_a_banned_token():
    logits = 3 * torch.randn(4, 700, generator=torch.Generator().manual_seed(0))
    logits[:, ::2] = -torch.inf
    logits[:, 600:] = -torch.inf
    uniforms = [None, 0.0, *((number + 0.5) / 198 for number in range(198))]
    rows = [number % 4 for number in range(200)]
    found, expected = (kind(logits).draw_all(rows, uniforms) for kind in (DeviceDistribution, Distribution))
    assert [token for token, _ in found] == [token for token, _ in expected]
    assert [logprob for _, logprob in found] == pytest.approx([logprob for _, logprob in expected], abs=1e-5)
    assert DeviceDistribution(logits).draw_all([0], [1 - 2**-53])[0][0] == 599
    assert DeviceDistribution(logits).likeliest(1, 5) == pytest.approx(Distribution(logits).likeliest(1, 5))
    with pytest.raises(FloatingPointError):
        DeviceDistribution(torch.full((1, 9), torch.nan)).draw_all([0], [0.5])


@pytest.mark.slow
def test_a_run_on_a_second_device_mixes_no_devices_and_equals_one_on_the_cpu(model, tmp_path, no_curve):
    command = [sys.executable, "-m", "tests.scaling.second_device", model, str(tmp_path / "second")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    expected = etude.train(Colours, model=model, run=tmp_path / "cpu", device="cpu", **SETTINGS).metrics()
    assert [row["grad_norm"] for row in found] == pytest.approx([row["grad_norm"] for row in expected], rel=1e-2)
    assert all(row["grad_norm"] for row in found[:2])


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
