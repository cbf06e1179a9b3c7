"""The work that both sides get: SQL on the embedded shop, in one turn or in three."""

import json
from dataclasses import dataclass
from typing import Any

import etude
from etude.envs.sql import SqlEnv, shop
from etude.envs.sql.backends.sqlite import open_sqlite
from etude.envs.sql.database import QueryError
from etude.envs.sql.match import f1, gold_answer
from etude.envs.sql.syntax import terms
from etude.rollout.setup import Setup

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUPS = 4
GROUP_SIZE = 8
NEW_TOKENS = 32
TEMPERATURE = 0.8
LORA_RANK = 8
LORA_ALPHA = 16
LORA_TARGETS = ["q_proj", "v_proj", "o_proj", "down_proj"]
LEARNING_RATE = 1e-6  # so low that every timed step samples from what is still the untrained model

_SHORT = """Write SQL.
customers(id, name, city, age)
products(id, title, category, brand, price, stock)
orders(customer_id, product_id, year)"""
_LONG = """Write one SQLite query that answers the question. Reply with the query alone, and nothing else.
customers(id INTEGER, name TEXT, city TEXT, age INTEGER)
products(id INTEGER, title TEXT, category TEXT, brand TEXT, price INTEGER, stock INTEGER)
orders(id INTEGER, customer_id INTEGER, product_id INTEGER, quantity INTEGER, year INTEGER)
employees(id INTEGER, name TEXT, role TEXT, manager_id INTEGER, hired DATE, city TEXT, phone TEXT, email TEXT)
suppliers(id INTEGER, name TEXT, contact TEXT, address TEXT, city TEXT, country TEXT, phone TEXT, email TEXT)
warehouses(id INTEGER, name TEXT, address TEXT, city TEXT, capacity INTEGER, manager_id INTEGER)
shipments(id INTEGER, order_id INTEGER, warehouse_id INTEGER, carrier TEXT, sent DATE, arrived DATE, cost REAL)
invoices(id INTEGER, order_id INTEGER, issued DATE, due DATE, address TEXT, country TEXT, tax REAL, total REAL)
payments(id INTEGER, invoice_id INTEGER, paid DATE, method TEXT, currency TEXT, amount REAL)
reviews(id INTEGER, product_id INTEGER, customer_id INTEGER, stars INTEGER, written DATE, body TEXT)
refunds(id INTEGER, order_id INTEGER, reason TEXT, amount REAL)
Keys:
orders.customer_id -> customers.id
orders.product_id -> products.id
employees.manager_id -> employees.id
warehouses.manager_id -> employees.id
shipments.order_id -> orders.id
shipments.warehouse_id -> warehouses.id
invoices.order_id -> orders.id
payments.invoice_id -> invoices.id
reviews.product_id -> products.id
reviews.customer_id -> customers.id
refunds.order_id -> orders.id"""

TOOLS = "\n".join(
    [
        "You may call these tools.\n<tools>",
        *(json.dumps(tool.schema) for tool in Setup.of(SqlEnv).tools.values()),
        '</tools>\nWrite a call as:\n<tool_call>\n{"name": NAME, "arguments": JSON}\n</tool_call>',
    ]
)
"""The SQL environment's tools, as a tool-capable chat template lists them."""


@dataclass(frozen=True)
class Case:
    system: str
    prompt_tokens: int
    turns: int
    micro_batch: int
    """TRL's, unless the command gives another."""


CASES = {
    "short": Case(_SHORT, 70, 1, 4),
    "long": Case(_LONG, 485, 1, 2),
    "multi_turn": Case(f"{_SHORT}\n\n{TOOLS}", 338, 3, 2),
}

SETTINGS: dict[str, Any] = {
    "model": MODEL,
    "method": "grpo",
    "device": "cpu",
    "precision": "fp32",
    "groups": GROUPS,
    "group_size": GROUP_SIZE,
    "max_tokens": NEW_TOKENS,
    "temperature": TEMPERATURE,
    "lora_rank": LORA_RANK,
    "lora_alpha": LORA_ALPHA,
    "lora_targets": LORA_TARGETS,
    "learning_rate": LEARNING_RATE,
    "grammar": False,
    "skip_ties": False,
    "revisit": 0,
    "val_limit": 0,
    "tree_tokens": 1024,
}
"""Etude's side."""

PLAYING = {name: SETTINGS[name] for name in ("group_size", "max_tokens", "temperature")}
"""The part of that which `etude.roll_out` takes."""


@dataclass(frozen=True)
class Platform:
    """The model that both sides train, and where. On a GPU its weights are in bf16."""

    model: str = MODEL
    device: str = "cpu"

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def settings(self) -> dict[str, Any]:
        """Etude's side. On a GPU, like TRL's, it keeps all activations, and takes the whole step in one pass."""
        if self.is_cpu:
            return SETTINGS | {"model": self.model}
        memory = {"tree_tokens": 16384, "cache_mb": 4096, "activation_checkpointing": False}
        return SETTINGS | {"model": self.model, "device": self.device, "precision": "bf16"} | memory


DEFAULT_PLATFORM = Platform()


def save_random_weights(model: str, folder: str) -> None:
    """Save a network with the shapes and the tokenizer of `model`, whose own weights need not be there."""
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = transformers.AutoConfig.from_pretrained(model)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)


def messages(task: dict[str, Any]) -> list[dict[str, str]]:
    return [{"role": "system", "content": task["system"]}, {"role": "user", "content": task["question"]}]


def tasks(case: str, count: int, model: str = MODEL) -> list[dict[str, Any]]:
    """The first shop questions whose prompt has exactly the case's length."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    system = CASES[case].system
    length = CASES[case].prompt_tokens
    rows = (task | {"system": system} for task in SqlEnv.tasks(None, "train"))
    encode = tokenizer.apply_chat_template
    chosen = [row for row in rows if len(encode(messages(row), add_generation_prompt=True)["input_ids"]) == length]
    if len(chosen) < count:
        raise SystemExit(f"Only {len(chosen)} prompts of the {case} case have {length} tokens, and {count} are needed.")
    return chosen[:count]


def reward(text: str, gold: str) -> float:
    """Match + 0.1 x runs + 0.5 x token overlap with the gold query."""
    database = open_sqlite(shop.path())
    overlap = 0.5 * f1(terms(text), terms(gold))
    try:
        result = database.query(text, 5)
    except QueryError:
        return overlap
    match = 1.0 if gold_answer(database, gold, 5).matches(result) else 0.0
    return match + 0.1 + overlap


def run_sql(sql: str) -> str:
    """Run a query.

    Args:
        sql: The query.
    """
    try:
        result = str(open_sqlite(shop.path()).query(sql, 5, max_rows=3).rows)
    except QueryError as error:
        result = f"Error: {error}"
    return f"<tool_response>\n{result[:100]}\n</tool_response>"


class OneTurnSql(etude.Env):
    def system(self) -> str:
        return self.task["system"]

    def prompt(self) -> str:
        return self.task["question"]

    @etude.reward
    def overlap(self, episode: etude.Episode) -> float:
        return reward(episode.answer or "", self.task["sql"])


class ThreeTurnSql(OneTurnSql):
    """Without a grammar the untrained model makes no valid call, so on both sides a reply is `run_sql`'s argument."""

    replies = 0

    def respond(self, text: str) -> str | None:
        self.replies += 1
        return run_sql(text.strip()) if self.replies < 3 and text.strip() else None
