"""What the parity check cannot see on its few tokens is read from the model's configuration."""

from collections.abc import Mapping
from typing import Any

from etude.models.layers.attention import Scoring, Unsupported


def require_whole_reach(config: Any, context: int, scorings: Mapping[int, Scoring]) -> None:
    """Refuse what would differ only on long sequences. `scorings` is what each attention layer asked the tree for."""
    kinds = getattr(config, "layer_types", None)
    chunk = getattr(config, "attention_chunk_size", None) or 0
    if set(kinds or ["unknown"]) != {"full_attention"} and 0 < chunk < context:
        raise Unsupported("its attention_chunk_size is shorter than max_context")
    window = getattr(config, "sliding_window", None) or 0
    for layer, scoring in scorings.items():
        slides = 0 < window < context and (not kinds or kinds[layer] == "sliding_attention")
        if (scoring.window if scoring.window and scoring.window < context else None) != (window if slides else None):
            raise Unsupported("its layers and its configuration name different sliding windows")
    if changes_with_length(config, context):
        raise Unsupported("its position encoding changes with the sequence's length")


def changes_with_length(config: Any, context: int) -> bool:
    """Whether a token's position encoding depends on the longest sequence of its batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope.get("rope_type") == "longrope" and bool(context > rope.get("original_max_position_embeddings", 0))
