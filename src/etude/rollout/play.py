"""Plays one episode. A policy's mistake is an observation, and the episode goes on. A fault of the environment or
the policy's service ends that episode unscored. Only an `EtudeError` stops the job.
"""

import logging
import math
import time
from dataclasses import replace
from functools import partial
from itertools import cycle

from etude.core.env import Env
from etude.core.episode import End, Episode, Message, Step
from etude.core.errors import EtudeError, ToolError, describe, unknown
from etude.core.exits import exits_as_errors
from etude.core.policy import Call, Chat, Opening, Policy, Reply, call_message
from etude.core.redaction import scrub_content, scrub_error
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.core.team import Team
from etude.core.tools import Result, as_text
from etude.rollout.calling.alarm import Late
from etude.rollout.calling.deadline import Caller
from etude.rollout.calling.machinery import MachineryFault, machinery_fault
from etude.rollout.faults import draw_fault, inject
from etude.rollout.own_agent.env import OwnAgent
from etude.rollout.prompts import prompt_messages
from etude.rollout.scoring import score
from etude.rollout.setup import Setup
from etude.rollout.verdicts import as_verdict

log = logging.getLogger("etude")


async def play(setup: Setup, task: Task, policy: Policy, temperature: float, seed: int, scored: bool = True) -> Episode:
    tools = [tool.schema for tool in setup.tools.values()]
    episode = Episode(id=f"{seed:016x}", task_id=task.id, task=task.stored(), policy=policy.name, tools=tools)
    caller, seconds = Caller(setup.deterministic), setup.settings.tool_timeout
    env: Env | None = None
    try:
        env = await caller.call(partial(setup.make, task), seconds)
        assert env is not None
        started = time.perf_counter()
        opening = Opening(env, tools, setup.allows_text, temperature, seed)
        if isinstance(env, OwnAgent):
            from etude.rollout.own_agent.hosting import run_agent  # it needs an extra

            chats = await run_agent(env, policy, opening, setup.settings, episode)
        else:
            with exits_as_errors():  # a reference solver and a user's policy run outside the caller
                chats = _open_chats(setup, policy, opening, episode)
                episode.end = await _Play(setup, env, chats, caller, episode).turns()
        traces = ((agent, trace) for agent, chat in chats.items() for trace in chat.traces if trace.spans)
        episode.traces = [episode.renumber(trace, agent) for agent, trace in traces]
        episode.seconds = time.perf_counter() - started
        if scored:
            await score(setup, env, caller, episode)
    except EtudeError:
        raise
    except Exception as error:
        log.debug("The episode of %s failed", task.origin, exc_info=True)
        episode.end, episode.error = "error", as_text(describe(error))
    finally:
        if env is not None:
            try:
                await caller.call(env.close, seconds)
            except Exception as error:
                log.warning("%s.close failed: %s", type(env).__name__, describe(error))
        caller.close()
    return episode


def _open_chats(setup: Setup, policy: Policy, opening: Opening, episode: Episode) -> dict[str | None, Chat]:
    """One for each agent of a team, or else one under None."""
    if not isinstance(team := opening.env, Team):
        return {None: policy.chat(opening)}
    chats: dict[str | None, Chat] = {}
    for agent in team.agents:
        team.agent = agent
        episode.agents[agent] = _tools_of_agent(setup, team)
        own = replace(opening, tools=episode.view(agent)[1], seed=derive_seed(opening.seed, agent))
        chats[agent] = policy.chat(own)
    return chats


def _tools_of_agent(setup: Setup, team: Team) -> list[str]:
    names = team.tools_of_agent()
    for name in set(names or ()) - setup.tools.keys():
        raise unknown(f"tool of {team.agent}", name, setup.tools)
    return list(setup.tools if names is None else names)


def _unmarked(message: Message) -> Message:
    """The mark `given` is Etude's own, and an endpoint may refuse a field that it doesn't know."""
    return {name: value for name, value in message.items() if name != "given"}


class _Play:
    def __init__(self, setup: Setup, env: Env, chats: dict[str | None, Chat], caller: Caller, episode: Episode) -> None:
        self.setup, self.settings = setup, setup.settings
        self.env, self.chats, self.caller, self.episode = env, chats, caller, episode
        self.agent: str | None = None

    async def turns(self) -> End:
        episode, settings = self.episode, self.settings
        for turn, agent in zip(range(settings.max_turns), cycle(self.chats), strict=False):
            self.agent = agent
            await self._tell(is_first=turn < len(self.chats))
            left = (settings.max_episode_tokens or math.inf) - episode.completion_tokens
            if left <= 0:
                return "max_tokens"
            own = list(map(_unmarked, episode.view(self.agent)[0]))
            start = own[0]["role"] == "system"
            shown = [*own[:start], *self.setup.shots, *own[start:]]
            reply = await self.chats[self.agent].reply(shown, int(min(settings.max_tokens, left)))
            if reply.finish == "context_full" or reply.finish == "stopped":
                return reply.finish
            episode.prompt_tokens += reply.prompt_tokens
            episode.completion_tokens += reply.completion_tokens
            if end := await (self._call_tools(reply, turn) if reply.calls else self._answer(reply)):
                return end
        return "max_turns"

    async def _tell(self, is_first: bool) -> None:
        """What the agent learns before a turn: at first its prompts, and in a team the news."""
        env = self.env
        if isinstance(env, Team) and self.agent:
            env.agent = self.agent
        told = await self._prompts() if is_first else []
        if isinstance(env, Team) and (news := await self.caller.call(env.news, self.settings.tool_timeout)):
            if told:
                told[-1]["content"] += f"\n{as_text(news)}"
            else:
                told.append({"role": "user", "content": as_text(news)})
        for message in told:
            self._say(message.pop("role"), message.pop("content"), **message)

    async def _prompts(self) -> list[Message]:
        """One system message of `system`, that of `prompt` and the `guide`, and then the rest of `prompt`."""
        seconds = self.settings.tool_timeout
        system = await self.caller.call(self.env.system, seconds)
        guide = None
        if self.setup.guided and self.setup.has("guide"):
            guide = await self.caller.call(self.env.guide, seconds)  # type: ignore[attr-defined]
        prompt = await self.caller.call(self.env.prompt, seconds)
        try:
            messages = prompt_messages(prompt)
        except EtudeError as error:
            raise EtudeError(f"{type(self.env).__name__}, task {self.episode.task_id}: {error}") from None
        own_system = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
        joined = "\n\n".join(as_text(part) for part in (system, own_system, guide) if part)
        return [{"role": "system", "content": joined}, *messages] if joined else messages

    @property
    def _tools(self) -> list[str]:
        return self.episode.agents[self.agent] if self.agent else list(self.setup.tools)

    def _say(self, role: str, text: object, **fields: object) -> None:
        fields |= {"agent": self.agent} if self.agent else {}
        self.episode.messages.append({"role": role, "content": scrub_content(as_text(text)), **fields})

    async def _answer(self, reply: Reply) -> End | None:
        self._say("assistant", reply.text)
        if not self.setup.allows_text:
            self._say("user", f"Error: call one of these tools: {', '.join(self._tools)}")
            return None
        if respond := getattr(self.env, "respond", None):
            response = await self.caller.call(partial(respond, reply.text), self.settings.tool_timeout)
            if response is not None:
                self._say("user", response)
                return None
        self.episode.answer = as_text(reply.text)
        return "max_tokens" if reply.finish == "length" else "reply"

    async def _call_tools(self, reply: Reply, turn: int) -> End | None:
        """Calls run in order. Those after a final call don't run, and are told so."""
        ids = [call.id or f"call{turn:03d}{number:02d}" for number, call in enumerate(reply.calls)]
        self._say("assistant", reply.text, tool_calls=list(map(call_message, ids, reply.calls)))
        ended = False
        for id, call in zip(ids, reply.calls, strict=True):
            step = Step(turn=turn, tool=call.name, arguments=call.arguments, result="")
            started = time.perf_counter()
            try:
                if ended:
                    raise ToolError("not run, since the episode has ended")
                ended = await self._run(call, step)
            except EtudeError:
                raise
            except Exception as error:
                if fault := machinery_fault(error):
                    raise MachineryFault(f"in the tool {call.name}: {fault}") from error
                cause = str(error) if isinstance(error, ToolError | Late) else describe(error)
                step.result, step.error = as_text(f"Error: {cause}"), True
            if step.error:
                step.result = scrub_error(step.result)
            step.seconds = time.perf_counter() - started
            if (extra := len(step.result) - self.settings.max_result_chars) > 0:
                step.result = f"{step.result[:-extra]}... [{extra} more characters]"
            self.episode.steps.append(step)
            self._say("tool", step.result, tool_call_id=id)
        return "final" if ended else None

    async def _run(self, call: Call, step: Step) -> bool:
        if call.name not in self._tools:
            raise ToolError(f"no tool is named {call.name!r}. Tools: {', '.join(self._tools)}")
        tool = self.setup.tools[call.name]
        arguments = tool.bind(call.arguments)
        if fault := draw_fault(self.setup, self.episode, tool):
            inject(fault, step, self.settings.tool_timeout)
            return False
        if tool.is_outside:
            method = partial(self.env.call_tool, tool.name, arguments)  # type: ignore[attr-defined]
        else:
            method = partial(getattr(self.env, tool.name), **arguments)
        value = await self.caller.call(method, self.settings.tool_timeout)
        try:
            value = _record(value, step)
        except Exception as error:
            raise MachineryFault(f"its result cannot be used. {describe(error)}") from error
        if tool.final and not step.error:
            self.episode.answer = step.result if value is not None else next(map(as_text, arguments.values()), None)
        return tool.final


def _record(returned: object, step: Step) -> object:
    """Put what a tool returned into its step, and give the value that the model is shown."""
    if isinstance(returned, Result):
        step.reward = float(returned.reward)
        step.error = as_verdict(returned.error, "Result.error")
        step.violation = as_verdict(returned.violation, "Result.violation")
        returned = returned.value
    step.result = scrub_content(as_text(returned))
    return returned
