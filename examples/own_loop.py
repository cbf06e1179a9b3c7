"""The training loop, written by hand: `python examples/own_loop.py [MODEL] [STEPS]`."""

import random
import sys

from catalogue import Catalogue

import etude

policy = etude.LocalPolicy(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
learner = etude.Learner(policy)
tasks = Catalogue.tasks(None, "train")
stream = random.Random(0)

for step in range(int(sys.argv[2]) if len(sys.argv) > 2 else 12):
    if step % 2 == 0:  # algorithms differ only in their examples, so they mix freely
        shown = etude.roll_out(Catalogue, stream.sample(tasks, 8), etude.load_policy("reference"), group_size=2)
        learner.update(etude.imitation([group[0] for group in shown], policy))
    groups = etude.roll_out(Catalogue, stream.sample(tasks, 4), policy, seed=step, max_turns=3, max_tokens=16)
    update = learner.update(etude.grpo(groups))
    solved = sum(1 for group in groups for episode in group if episode.success)
    print(f"step {step}: solved {solved} of 32, trained on {update.trained_tokens} tokens")

policy.save("runs/own-loop")
print(etude.evaluate(Catalogue, policy=policy, max_turns=3, max_tokens=16))
