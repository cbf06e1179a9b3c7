"""An agent of Pydantic AI on its defaults. It finds its address in `OPENAI_BASE_URL`."""

from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent


class Answer(BaseModel):
    colour: Literal["red", "blue"]


painter = Agent("openai:gpt-5.6", instructions="Name the colour.", output_type=Answer)


@painter.tool_plain
def look(side: Literal["left", "right"]) -> str:
    """Look at one side."""
    return f"The {side} is dark."


async def ask(question):
    return (await painter.run(question)).output.colour


async def ask_streamed(question):
    async with painter.run_stream(question) as result:
        return (await result.get_output()).colour


async def agent(task):
    return await (ask_streamed if task["streamed"] else ask)(task["question"]) == task["colour"]
