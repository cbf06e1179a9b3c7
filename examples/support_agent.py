"""An agent written in the OpenAI Agents SDK, which Etude trains as it is: `python examples/support_agent.py`.

It needs `pip install 'etude[serve]' openai-agents`.
"""

from typing import Literal

import agents

import etude

TEAMS = {
    "billing": ["an invoice", "a refund", "a double charge", "my card", "the price", "a receipt"],
    "shipping": ["a late parcel", "the delivery", "a lost package", "the courier", "tracking", "my address"],
    "access": ["my password", "logging in", "a locked account", "my username", "the login code", "signing in"],
}
OPENINGS = ["I need help with", "There is a problem with", "Please look into", "I write about", "A question on", "Re:"]
HELD_OUT = ["Who can help me with", "Something went wrong with", "Hello, this is about", "I am stuck on"]

agents.set_tracing_disabled(True)


@agents.function_tool
def route(context: agents.RunContextWrapper[list[str]], team: Literal["billing", "shipping", "access"]) -> str:
    """Send the ticket to a team."""
    context.context.append(team)
    return "sent"


async def triage(task, client) -> bool:
    agent = agents.Agent(
        name="Triage",
        instructions="Route each ticket.",
        tools=[route],
        model=agents.OpenAIChatCompletionsModel("any", client),
        model_settings=agents.ModelSettings(tool_choice="required"),
        tool_use_behavior="stop_on_first_tool",
    )
    routed: list[str] = []
    await agents.Runner.run(agent, task["ticket"], context=routed)
    return routed == [task["team"]]


def tickets(openings: list[str]) -> list[dict[str, str]]:
    subjects = [(subject, team) for team, own in TEAMS.items() for subject in own]
    return [{"ticket": f"{opening} {subject}.", "team": team} for opening in openings for subject, team in subjects]


if __name__ == "__main__":
    settings = {"steps": 30, "groups": 12, "learning_rate": 1e-4, "temperature": 1.2}
    run = etude.train(triage, tickets(OPENINGS), eval_tasks=tickets(HELD_OUT), run="runs/triage", **settings)
    print(run.summary["success"], run.summary["gains"])
