"""The settings of scaling."""

from typing import ClassVar

from pydantic import Field

from etude.core.settings.section import MayChange, Section


class ScalingSettings(Section):
    """Training on Ray workers, through vLLM and with several learners."""

    subject: ClassVar[str] = "scaling"

    workers: MayChange[int] = Field(0, ge=0, le=4096)
    """Ray workers that play the policy's episodes in training. `concurrency` is then each one's."""
    ray_address: MayChange[str | None] = None
    """A Ray cluster to join, such as `auto`. Without `workers`, there are as many as it has nodes."""
    worker_cpus: MayChange[int | None] = Field(None, ge=1)
    """Cores for each worker. Unset, they share this machine's evenly, or get one each in a cluster."""
    worker_gpus: MayChange[float] = Field(0, ge=0)
    """GPUs for each worker. With none, it samples on the CPU, or through vLLM."""
    steps_ahead: MayChange[int] = Field(0, ge=0, le=8)
    """Steps that workers may sample ahead of learning."""
    vllm: MayChange[str | None] = Field(None, pattern=r"^https?://\S+$")
    """The base URL of a vLLM server that samples in training, such as `http://localhost:8000/v1`."""
    sampler_tolerance: MayChange[float] = Field(0.05, gt=0)
    """How far vLLM's log-probs may differ from the learner's at the start, on average, beyond bf16's noise."""
    fsdp: MayChange[bool] = False
    """Under `torchrun`, share the frozen weights out among the learners. It needs `vllm` or workers."""
