"""An export's model card."""

import contextlib
import json
import re

from etude.core.episode import Trace
from etude.core.errors import EtudeError
from etude.evaluation.report import generated_notice, rate_text
from etude.evaluation.splits.identity import held_out_episodes
from etude.policies.exported import Export
from etude.storage.episodes import read_episodes
from etude.storage.run import Run
from etude.storage.sides import sides_of

_LOADING = {
    "adapter": """```python
model = peft.AutoPeftModelForCausalLM.from_pretrained("FOLDER")
tokenizer = transformers.AutoTokenizer.from_pretrained("FOLDER")
```""",
    "merged": """```python
model = transformers.AutoModelForCausalLM.from_pretrained("FOLDER")
tokenizer = transformers.AutoTokenizer.from_pretrained("FOLDER")
```""",
    "gguf": """```sh
llama-server --model FOLDER/model.gguf --port 8080FLAGS
etude eval ENV --policy openai:FOLDER@http://127.0.0.1:8080/v1
```""",
}
_MASKED = (
    "In that test its environment limited the arguments of its calls, turn by turn. These files don't hold those "
    "limits, and it may do worse without them. `etude eval ENV --policy RUN --set mask=false` measures that."
)


def model_card(run: Run, export: Export, dtype: str, gap: float) -> str:
    """The text of an export's README.md. It names no path of this machine, since cards get published."""
    base = export.base_name
    # The Hub refuses a card whose `base_model` could not be one of its own ids.
    base_field = "" if export.has_local_base else f"base_model: {json.dumps(base)}\n"
    library = {"adapter": "peft", "merged": "transformers", "gguf": "gguf"}[export.kind]
    call_format = (
        "as its own chat template does"
        if export.native or export.parsed_by_server
        else 'on one line, as in `search(words="red fox", limit=3)`'
    )
    parts = [
        f"---\n{base_field}library_name: {library}\ntags: [etude, tool-use]\n---",
        f"# A tool-using agent for `{run.env.rpartition(':')[2]}`",
        f"`{base}`, trained with Etude. The base model's licence applies. It was trained for this one environment and "
        "its prompts, and may have got worse at others.",
        *_results(run),
        "## Use",
        _LOADING[export.kind].replace(
            "FLAGS", "" if export.native or export.parsed_by_server else " --skip-chat-parsing"
        ),
        f"Give the chat template `tools`, as `etude.json` lists them. The model writes a call {call_format}.",
    ]
    if export.grammar and export.tools:
        parts.append("It was trained under the grammar in `grammar.gbnf` and `grammar.lark`.")
    parts.append(
        f"The weights are in {dtype}. Loaded again, they gave the run's logits on an episode within {gap:.2g}."
    )
    return "\n\n".join(parts) + "\n"


def _results(run: Run) -> list[str]:
    with contextlib.suppress(EtudeError):  # an unfinished run has none for the adapter that it holds now
        summary = run.summary
        figures = summary.get("greedy") or summary  # an export doesn't vote
        rates = {stage: rate for stage, rate in figures["success"].items() if rate is not None}
        rows = [f"| {stage} | {rate_text(rate, figures['ci95'][stage])} |" for stage, rate in rates.items()]
        table = [f"| Stage | Success on {summary['test_tasks']} held-out tasks (95%) |", "|---|---|", *rows]
        steps = f"{summary['warm_start_steps']} steps of imitation, then {summary['kept_step']} of RL."
        if summary.get("kept_start"):
            steps = "No checkpoint did better in validation, so these are the weights that the run started from."
        steps += f" The adapter's SHA-256 digest is `{run.adapter_sha256}`."
        parts = ["## Training", steps]
        if rows and _is_of_held_out_tasks(run, summary["test_tasks"]):
            parts.append("\n".join(table))
            if generated := summary.get("generated_test_tasks"):
                parts.append(generated_notice(generated, summary["test_tasks"]))
            if _was_masked(run):
                parts.append(_MASKED)
        return parts
    return []


def _was_masked(run: Run) -> bool:
    tested = read_episodes(run.path / "eval" / "final.jsonl")
    return any(_has_own_rules(trace) for episode in tested for trace in episode.traces)


def _is_of_held_out_tasks(run: Run, counted: int) -> bool:
    """A summary that release 0.1.0 wrote may count test tasks that the run was also trained on."""
    tested = list(read_episodes(run.path / "eval" / "final.jsonl"))
    return counted <= len(held_out_episodes(tested, sides_of(run)))


def _has_own_rules(trace: Trace) -> bool:
    """Whether a turn had a limit on its values that the whole trace lacks. Reasoning gives it other rules too."""
    return any(name not in (trace.grammar or "") for name in re.findall(r"(?i)allowed_\w+", "\n".join(trace.rules)))
