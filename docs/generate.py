"""Writes docs/reference.md and docs/settings.md from the source, and docs/families.md from the tests.

`make docs` runs it. Signatures and docstrings are read from the syntax tree, so a page shows them as they were
written, and is the same under every version of Python.
"""

import ast
import functools
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import etude
from etude.core.settings import parts
from etude.core.settings.section import Section
from etude.reward_design.settings import DesignSettings
from etude.reward_design.teams.settings import TeamSettings
from etude.rollout.lookup import BUILT_IN, find_class
from etude.rollout.own_agent.env import OwnAgent
from tests.families import FAMILIES

NOTICE = "<!-- Written by docs/generate.py. Change the source or that file, and run `make docs`. -->"
WIDTH = 120

JOBS = {
    "Whole jobs": (
        "Each does what [its command](commands.md) does. They work in a notebook too.",
        "train Run evaluate Report check audit gate replay score study export",
    ),
    "Asking a trained agent": (
        "See [asking](asking.md).",
        "Agent calibrate Table",
    ),
    "Environments": (
        "See [your own environment](environments.md), [partial rewards](shaping.md) and [teams](teams.md).",
        "Env tool reward Result Pattern ToolError SkipTask Constraint Team",
    ),
    "Datasets and simulated users": (
        "See [outside suites, datasets and simulated users](suites.md).",
        "DatasetEnv Dialogue pass_hat_k",
    ),
    "Methods and learning": (
        "See [add a method](methods.md), and [your own loop](environments.md#your-own-loop).",
        "Method Step Example grpo imitation roll_out Learner",
    ),
    "Policies": (
        "Any [policy](commands.md#policies) by name, one that can be trained, fixed moves for tests, or your own.",
        "load_policy LocalPolicy ScriptedPolicy Policy Opening Chat Reply Call",
    ),
    "Judges": (
        "See [judges and reward models](judges.md).",
        "Judge load_judge train_reward_model",
    ),
    "Reward design": (
        "See [reward design](design.md) and [teams](teams.md).",
        "design_reward Design Program read_program World PettingZooWorld Signal",
    ),
    "Episodes and files": (
        "See [files and limits](formats.md), and its [encodings](formats.md#encodings).",
        "Episode read_episodes write_episodes read_tasks read_tables decode_text open_text",
    ),
    "Logs and trackers": (
        "See [learning from logs](logs.md) and [trackers](viewer.md#trackers).",
        "Recorder import_logs TensorBoard scalars",
    ),
    "Settings and errors": (
        "[Settings](settings.md) lists each setting, and the calls that take it.",
        "Settings EtudeError",
    ),
}

# Classes that users get from a public name and never import. Each is shown after that name.
HANDED_OUT = {
    "Agent": ("AgentAnswer",),
    "Episode": ("Trace", "Span", "ToolCall", "Verdict", "Vote", "Ballot"),
    "Learner": ("Update",),
    "Judge": ("Case",),
}

# Members that other parts of Etude call, and that are no part of the public interface.
INTERNAL = {
    "Episode": ("renumber",),
    "LocalPolicy": ("row", "new_turn"),
    "LogImport": ("skip",),
    "Settings": ("uses_ray",),
    "Step": ("__init__",),
    "Trace": ("add_context", "add_turn"),
}

TYPE_NAMES = {
    "EnvLike": "A built-in environment's name, `FILE.py:NAME`, a subclass of `Env`, or an agent's function.",
    "TaskSource": "A task file, mappings or dataclasses, or None for the environment's own tasks.",
    "PolicyLike": "A `Policy`, a `Run`, or [a policy's name](commands.md#policies).",
    "JudgeLike": "A `Judge`, or a name that `load_judge` takes.",
    "MethodLike": "A built-in method's name, `FILE.py:Class`, or a subclass or an instance of `Method`.",
    "EpisodeSource": "An episode file, a run's folder, or episodes.",
    "Groups": "A list of lists of episodes. Those in one list are compared with one another.",
    "Message": "A chat message in the OpenAI format.",
    "Values": "A NumPy array.",
}

REFERENCE_INTRODUCTION = """\
These names of the module `etude` are its public interface. `**settings` are [settings](settings.md), and each call
refuses those that it has no use for. Bad input raises `EtudeError`, whose message names the cause. A class without
`etude.` before its name is one that a call hands to you."""

SETTINGS_INTRODUCTION = """\
A setting is a keyword in Python, a line of a TOML file given with `--config`, or `--set name=value`. Tables take a dot,
as in `--set weights.process=0`, and `none` unsets. An unknown name is an error that suggests the nearest.

Flags win over `--set`, which wins over the file, which wins over a [method's](methods.md#settings) `defaults`, which
win over [the environment's](#the-environments-defaults). A run's `run.json` says where each value came from.

Each command, function and class takes only the settings that it reads, and refuses any other with a message that says
where it belongs. A `--config` file may serve several commands, so each takes its own settings from it and names the
rest. Below, a command stands for its Python function too, and `check` takes all that `train` does.

"Resume" says whether a [resumed run](training.md#stopping-and-resuming) may change the setting. A blank default means
unset or empty. [Scaling](scaling.md) says how to start workers, vLLM and several learners."""

DESIGN_INTRODUCTION = """\
These are the settings of [`etude design`](design.md). A name that isn't among them, such as `precision`, is one of
those above, for the writer, the reviewer and a tool agent's episodes. The worlds `foraging` and `spread` have smaller
budgets of steps as their `defaults`."""

ENVIRONMENT_PAGES = {"mcp": "agents.md#an-mcp-servers-tools", "lockers": "teams.md#agents-that-talk"}

Function = ast.FunctionDef | ast.AsyncFunctionDef
Namespace = Mapping[str, Any]


def pages() -> dict[str, str]:
    """The text of each generated page, by its file's name."""
    blocks = {"reference.md": reference(), "settings.md": settings(), "families.md": families()}
    return {name: "\n\n".join([NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()}


# The model families


def families() -> list[str]:
    rows = [[name, own.layers, own.calls, "yes" if own.reasons else "no"] for name, own in FAMILIES.items()]
    return [
        "# Model families",
        "The tests build each of these as a tiny network with random weights. On the token tree, it gives the\n"
        "log-probs and gradients of stock `transformers`. A two-turn episode in its own call format renders as its\n"
        "maker's chat template renders it. [Models](models.md) explains the columns.",
        table(["Family", "Layers", "Calls", "Reasons"], rows),
    ]


# The reference


def reference() -> Iterator[str]:
    listed = [name for _, names in JOBS.values() for name in names.split()]
    if sorted(listed) != sorted(etude.__all__):
        raise ValueError(f"JOBS must list each public name once. It differs in {set(listed) ^ set(etude.__all__)}.")
    yield "# Python reference"
    yield REFERENCE_INTRODUCTION
    contents = [
        [job, ", ".join(f"[`{name}`](#{anchor(name)})" for name in names.split())] for job, (_, names) in JOBS.items()
    ]
    yield table(["Job", "Names"], contents)
    yield "The signatures use these short names for types:"
    yield table(["Type", "Is"], [[f"`{name}`", meaning] for name, meaning in TYPE_NAMES.items()])
    for job, (introduction, names) in JOBS.items():
        yield f"## {job}"
        yield introduction
        for name in names.split():
            yield from public_entry(name)


def anchor(name: str) -> str:
    return f"etude{name.lower()}"


def public_entry(name: str) -> Iterator[str]:
    """A public name, and then the classes that users get from it."""
    value = getattr(etude, name)
    module = vars(inspect.getmodule(value))
    node = definition(value)
    yield f"### `etude.{name}`"
    if isinstance(node, ast.ClassDef):
        yield from class_entry(value)
        handed_out = HANDED_OUT.get(name, ())
    else:
        yield f"```text\n{signature(name, node, module)}\n```"
        yield docstring(node, name)
        result = ast.unparse(node.returns)
        is_own_class = result not in etude.__all__ and is_own(module.get(result))
        handed_out = [result] if is_own_class else []
    for other in handed_out:
        yield f"#### `{other}`"
        yield from class_entry(module[other])


def class_entry(cls: type) -> Iterator[str]:
    node = definition(cls)
    module = vars(inspect.getmodule(cls))
    hidden = INTERNAL.get(cls.__name__, ())
    methods = [member for member in node.body if isinstance(member, Function) and member.name not in hidden]
    for method in methods:
        if method.name == "__init__":
            yield f"```text\n{signature(cls.__name__, method, module)}\n```"
    yield docstring(node, cls.__name__)
    for base in cls.__bases__:
        if base.__name__ in etude.__all__:
            yield f"It has all that [`{base.__name__}`](#{anchor(base.__name__)}) has."
    if rows := attributes(cls):
        yield table(["Attribute", "Type", "Default", "Meaning"], rows)
    for method in methods:
        is_described_by_base = not ast.get_docstring(method) and hasattr(cls.__base__, method.name)
        if not (method.name.startswith("_") or is_property(method) or is_described_by_base):
            yield method_entry(method, cls.__name__, module)


def method_entry(method: Function, owner: str, module: Namespace) -> str:
    is_of_class = bool({"classmethod", "staticmethod"} & decorators(method))
    name = f"{owner}.{method.name}" if is_of_class else method.name
    if isinstance(method, ast.AsyncFunctionDef):
        name = f"async {name}"
    line = signature(name, method, module, width=None)
    return f"- `{line}`\n\n{textwrap.indent(docstring(method, f'{owner}.{method.name}'), '  ')}"


def attributes(cls: type) -> list[list[str]]:
    """A row for each annotated attribute, each that `__init__` sets under a docstring, and each property."""
    module = vars(inspect.getmodule(cls))
    rows = []
    for statement, meaning in with_docstrings(definition(cls).body):
        if isinstance(statement, ast.AnnAssign):
            value = default_value(statement.value, module)
            rows.append([code(statement.target), code(statement.annotation), f"`{value}`" if value else "", meaning])
        elif isinstance(statement, Function) and is_property(statement) and not statement.name.startswith("_"):
            meaning = docstring(statement, f"{cls.__name__}.{statement.name}")
            rows.append([f"`{statement.name}`", code(statement.returns), "", meaning])
        elif isinstance(statement, Function) and statement.name == "__init__":
            rows += instance_attributes(statement)
    hidden = [f"`{name}`" for name in INTERNAL.get(cls.__name__, ())]
    return [row for row in rows if not row[0].startswith("`_") and row[0] not in hidden]


def instance_attributes(initialiser: Function) -> Iterator[list[str]]:
    """An attribute without an annotation has the type of the parameter that it is set to, if any."""
    types = {argument.arg: f"`{annotation(argument.annotation)}`" for argument in initialiser.args.args[1:]}
    for statement, meaning in with_docstrings(initialiser.body):
        if meaning and isinstance(statement, ast.AnnAssign):
            yield [f"`{statement.target.attr}`", code(statement.annotation), "", meaning]
        elif meaning and isinstance(statement, ast.Assign):
            yield [f"`{statement.targets[0].attr}`", types.get(ast.unparse(statement.value), ""), "", meaning]


def with_docstrings(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, str]]:
    """Each statement, with the string that follows it, if one does."""
    for statement, following in itertools.zip_longest(body, body[1:]):
        is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        yield statement, following.value.value if is_text else ""


def signature(name: str, node: Function, module: Namespace, width: int | None = WIDTH) -> str:
    """Without `self` and `cls`. One that is longer than `width` gets a line for each parameter."""
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    shown = []
    for argument, value in zip(positional, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            shown.append(parameter(argument, default_value(value, module)))
    if arguments.vararg:
        shown.append(f"*{parameter(arguments.vararg)}")
    elif arguments.kwonlyargs:
        shown.append("*")
    for argument, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        shown.append(parameter(argument, default_value(value, module)))
    if arguments.kwarg:
        shown.append(f"**{parameter(arguments.kwarg)}")
    result = "" if node.name == "__init__" else f" -> {annotation(node.returns)}"
    line = f"{name}({', '.join(shown)}){result}"
    if width is None or len(line) <= width:
        return line
    return "\n".join([f"{name}(", *(f"    {item}," for item in shown), f"){result}"])


def parameter(argument: ast.arg, value: str = "") -> str:
    typed = f"{argument.arg}: {annotation(argument.annotation)}"
    return f"{typed} = {value}" if value else typed


def default_value(node: ast.expr | None, module: Namespace) -> str:
    """A default as Python, with a constant's value in place of its name. It is empty where there is no default."""
    if node is None:
        return ""
    if isinstance(node, ast.Name) and isinstance(module.get(node.id), int | float | str):
        return repr(module[node.id])
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) in ("field", "Field")):
        return ast.unparse(node)
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    if "default_factory" in keywords:
        return f"{ast.unparse(keywords['default_factory'])}()"
    return default_value(node.args[0] if node.args else keywords.get("default"), module)


def annotation(node: ast.expr) -> str:
    """A type as it was written, without the quotes of a forward reference."""
    is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return node.value if is_quoted else ast.unparse(node)


def code(node: ast.expr | None) -> str:
    return f"`{annotation(node)}`" if node else ""


def docstring(node: Function | ast.ClassDef, name: str) -> str:
    text = ast.get_docstring(node)
    if not text:
        raise ValueError(f"{name} is public, and needs a docstring.")
    return text


def decorators(node: Function) -> set[str]:
    return {ast.unparse(decorator).rpartition(".")[2] for decorator in node.decorator_list}


def is_property(node: Function) -> bool:
    return bool({"property", "cached_property"} & decorators(node))


def is_own(value: object) -> bool:
    return isinstance(value, type) and value.__module__.startswith("etude.")


def definition(value: Any) -> Function | ast.ClassDef:
    return definitions(inspect.getfile(inspect.unwrap(value)))[value.__name__]


@functools.cache
def definitions(file: str) -> dict[str, Function | ast.ClassDef]:
    """A module's functions and classes. Of a function with overloads, the last definition is the real one."""
    body = ast.parse(Path(file).read_bytes()).body
    return {node.name: node for node in body if isinstance(node, Function | ast.ClassDef)}


# The settings


def settings() -> Iterator[str]:
    yield "# Settings"
    yield SETTINGS_INTRODUCTION
    for section in parts.SECTIONS:
        yield f"## {section.subject.capitalize()}"
        yield f"{inspect.getdoc(section)} These parts take them:"
        yield takers(section)
        rows = [
            [f"`{name}`", default(field), "yes" if section.may_change(name) else "no", field.description]
            for name, field in section.model_fields.items()
        ]
        yield table(["Name", "Default", "Resume", "Meaning"], rows)
    yield "## The environments' defaults"
    yield "[`travel`](travel.md) raises its limits further for longer trips, and for TravelPlanner's own data."
    yield table(["Environment", "Defaults", "With a judge, also"], list(environment_rows()))
    yield "`sql` and `email` have further defaults, which win over those:"
    yield table(["When", "Defaults"], list(further_rows()))
    yield "## Reward design"
    yield DESIGN_INTRODUCTION
    names = sorted(DesignSettings.model_fields, key=lambda name: name in TeamSettings.model_fields)
    fields = {name: DesignSettings.model_fields[name] for name in names}
    rows = [[f"`{name}`", default(field), field.description] for name, field in fields.items()]
    yield table(["Name", "Default", "Meaning"], rows)


def takers(section: type[Section]) -> str:
    """A list that says which parts take the whole section, and which take only some of it."""
    callers = (parts.LOCAL_POLICY, parts.LEARNER, parts.ROLL_OUT, parts.LOAD_POLICY, parts.LOAD_JUDGE)
    known = parts.COMMANDS | {part.name: part for part in callers}
    del known["check"]
    by_share: dict[tuple[str, ...], list[str]] = {}
    for name, part in sorted(known.items(), key=lambda item: item[0].lower()):
        if share := tuple(setting for setting in section.model_fields if setting in part.settings):
            by_share.setdefault(share, []).append(name)
    items = []
    for share in sorted(by_share, key=len, reverse=True):
        left_out = [setting for setting in section.model_fields if setting not in share]
        if not left_out:
            what = "All"
        elif len(left_out) < len(share):
            what = f"All but {listing(left_out)}"
        else:
            what = f"Only {listing(share)}"
        items.append(f"- {what}: {listing(by_share[share])}.")
    return "\n".join(textwrap.fill(item, WIDTH, subsequent_indent="  ") for item in items)


def environment_rows() -> Iterator[list[str]]:
    links = {name: f"[`{name}`]({ENVIRONMENT_PAGES.get(name, f'{name}.md')})" for name in BUILT_IN}
    classes = {links[name]: find_class(name, "environment", BUILT_IN, (etude.Env,)) for name in BUILT_IN}
    classes["[Your own agent](agents.md)"] = OwnAgent
    for link, env in classes.items():
        yield [link, assignments(env.defaults), assignments(env.judged_defaults)]


def further_rows() -> Iterator[list[str]]:
    sql, email = (find_class(name, "environment", BUILT_IN, (etude.Env,)) for name in ("sql", "email"))
    for method in "explore", "best_of":
        yield [f"`sql` trains by `{method}`", assignments(sql.defaults_for_training(method, None))]
    for name, env, method in ("sql", sql, "explore"), ("email", email, "grpo"):
        usual = env.defaults_for_training(method, None).items()
        own = {**env.defaults_for("data"), **env.defaults_for_training(method, "data")}
        yield [f"`{name}` has `--data`", assignments(dict(item for item in own.items() if item not in usual))]


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"`{name}={as_written(value)}`" for name, value in values.items())


def default(field: FieldInfo) -> str:
    is_unset = field.default in (None, "", (), {})
    return "" if is_unset else f"`{as_written(field.default)}`"


def as_written(value: object) -> str:
    """A value as `--set` takes it."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


# Markdown


def listing(names: list[str] | tuple[str, ...]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def table(headings: list[str], rows: list[list[str]]) -> str:
    """A column that is empty in every row is left out."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    heading, *body = (" | ".join(map(cell, row)) for row in zip(*columns, strict=True))
    return "\n".join([f"| {heading} |", "|---" * len(columns) + "|", *(f"| {row} |" for row in body)])


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    for file, text in pages().items():
        Path(__file__).with_name(file).write_text(text, encoding="utf-8")
