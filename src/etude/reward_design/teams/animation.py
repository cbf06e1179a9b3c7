"""Draws one episode of a team as a GIF. The same team gives the same episode."""

import io
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from etude.reward_design.teams.ppo import TeamLearner
from etude.reward_design.teams.rollouts import call, play
from etude.reward_design.teams.world import Values, World
from etude.storage.atomic import write_bytes

_FRAME_MS = 140
_LAST_MS = 1500


def animate(learner: TeamLearner, title: str, file: Path) -> None:
    """Write an episode of the team to `file`. A world with no `draw` gets no file."""
    world = learner.world
    if type(world).draw is World.draw:
        return
    figure = Figure(figsize=(4.8, 3.0), dpi=80)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0.02, 0.02, 0.96, 0.86))
    random = np.random.default_rng(0)
    sample = learner.sampler(random)
    frames: list[Image.Image] = []

    def draw() -> None:
        axes.clear()
        call(world, "draw", axes)
        axes.set(aspect="equal", xticks=[], yticks=[])
        axes.set_title(f"{title}: step {len(frames)}, score {float(world.score()[0]):.2f}", fontsize=11)
        canvas.draw()
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB").quantize(32))

    def act(seen_BAF: Values) -> Values:
        draw()
        return sample(seen_BAF)

    play(world, act, 1, random)
    draw()
    image = io.BytesIO()
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_MS]
    frames[0].save(image, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    write_bytes(file, image.getvalue())
