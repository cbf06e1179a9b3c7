"""An agent in Pydantic AI, with only its address changed, which Etude trains: `python examples/order_agent.py`.

It needs `pip install 'etude[serve]' 'pydantic-ai-slim[openai]'`.

After training, `etude serve runs/orders` answers the same agent at the same address.
"""

from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import etude

WISHES = {
    "cancel": ["stop my order", "call off the purchase", "not send it after all", "undo the order", "drop my order"],
    "track": ["say where it is", "find my parcel", "tell me when it comes", "check the delivery", "locate the box"],
    "return": ["take it back", "swap the wrong size", "collect the broken one", "refund what came", "have it back"],
}
FRAMES = ["Please {}.", "Can you {}?", "I need you to {}.", "Hi, could you {}?", "{}, thanks.", "I ask you to {}."]
HELD_OUT = ["Would you kindly {}?", "Hello! {} today.", "It is urgent that you {}.", "Is there a way to {}?"]


class Request(BaseModel):
    """What the customer wants."""

    action: Literal["cancel", "track", "return"]


provider = OpenAIProvider(base_url="http://127.0.0.1:8000/policy/v1", api_key="unused")
clerk = Agent(OpenAIResponsesModel("any", provider=provider), instructions="Sort each message.", output_type=Request)


async def handle(task) -> bool:
    result = await clerk.run(task["message"])
    return result.output.action == task["action"]


def messages(frames: list[str]) -> list[dict[str, str]]:
    wishes = [(wish, action) for action, own in WISHES.items() for wish in own]
    return [{"message": frame.format(wish), "action": action} for frame in frames for wish, action in wishes]


if __name__ == "__main__":
    settings = {"steps": 24, "groups": 12, "learning_rate": 1e-4, "temperature": 1.2}
    run = etude.train(handle, messages(FRAMES), eval_tasks=messages(HELD_OUT), run="runs/orders", **settings)
    print(run.summary["success"], run.summary["gains"])
