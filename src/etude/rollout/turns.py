"""The loop of turns in which Etude asks a policy for a reply, and runs the tools that it calls.

A policy's mistake is an observation, and the episode goes on. A fault of the machinery is raised, and is never shown.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING

from etude.core.allowed import REPLY, ArgumentMask, is_callable
from etude.core.env import find_hook
from etude.core.episode import REASONING, End, Episode, Message, ToolCall
from etude.core.errors import EtudeError, ToolError, describe
from etude.core.policy import Call, Chat, Opening, Policy, Reply, call_ids, call_message
from etude.core.redaction import scrub_content, scrub_error
from etude.core.tools import Result, as_text
from etude.policies.calling.alarm import Late
from etude.policies.calling.deadline import Caller
from etude.policies.calling.machinery import MachineryFault, machinery_fault
from etude.rendering.signature import signature_of
from etude.rollout.allowed import BadMask, argument_mask, closing_mask, reply_mask, require_allowed
from etude.rollout.arguments import require_fitting
from etude.rollout.faults import draw_fault, inject
from etude.rollout.prompts import prompt_messages
from etude.rollout.verdicts import as_verdict

if TYPE_CHECKING:
    from etude.rollout.setup import Setup

Chats = dict[str | None, Chat]
"""An episode's chats, by agent. A single agent's is under None."""


def shown_messages(setup: "Setup", episode: Episode, agent: str | None) -> list[Message]:
    """The agent's messages as its policy gets them: with the shots after the system prompt."""
    own, _ = episode.view(agent)
    # A chat keeps its own reasoning: a local model's in its trace, and an endpoint's in the form that it came in.
    unsent = ("given", REASONING)
    messages = [{name: value for name, value in message.items() if name not in unsent} for message in own]
    start = 1 if messages[0]["role"] == "system" else 0
    return [*messages[:start], *setup.shots, *messages[start:]]


class TurnLoop:
    """Plays one episode of a single agent, and records it in `episode`. A team overrides the two public steps."""

    def __init__(self, setup: "Setup", opening: Opening, caller: Caller, episode: Episode) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.opening = opening
        self.env = opening.env
        self.caller = caller
        self.episode = episode
        self.agent: str | None = None

    async def run(self, policy: Policy) -> Chats:
        """Play to the end, and return the chats, which hold the traces."""
        chats = self.open_chats(policy)
        self.episode.end = await self._take_turns(chats)
        return chats

    def open_chats(self, policy: Policy) -> Chats:
        """A chat for each agent, in the order of their turns."""
        return {None: policy.chat(self.opening)}

    async def messages_before_turn(self, is_first: bool) -> list[Message]:
        """What `self.agent` is told before a turn. Before its first, that is its prompts."""
        return await self._prompts() if is_first else []

    async def _take_turns(self, chats: Chats) -> End:
        episode = self.episode
        reasoning_tokens = 0
        for turn, agent in enumerate(islice(cycle(chats), self.settings.max_turns)):
            self.agent = agent
            for message in await self.messages_before_turn(is_first=turn < len(chats)):
                self._say(**message)
            max_tokens = self.settings.max_tokens
            if self.settings.max_episode_tokens:
                spent = episode.completion_tokens - reasoning_tokens
                max_tokens = min(max_tokens, self.settings.max_episode_tokens - spent)
            if max_tokens <= 0:
                return "max_tokens"
            is_heeded = self.setup.asks_allowed and (self.settings.mask or self.env.refuses_disallowed)
            if (self.setup.has("allowed") and is_heeded) or self.setup.is_narrowed:
                await self._renew_allowed()
                can_call = any(is_callable(tool, self.opening.allowed) for tool in self._tools)
                if not (can_call or self.setup.allows_text):
                    return "stopped"
            reply = await chats[agent].reply(shown_messages(self.setup, episode, agent), max_tokens)
            if reply.finish == "context_full" or reply.finish == "stopped":
                return reply.finish
            episode.prompt_tokens += reply.prompt_tokens
            episode.completion_tokens += reply.completion_tokens
            reasoning_tokens += reply.reasoning_tokens
            if reply.finish == "refused" or reply.finish == "filtered":
                if reply.text:
                    self._say("assistant", reply.text)
                return reply.finish
            if reply.calls:
                end = await self._call_tools(reply, turn)
            else:
                end = await self._answer(reply)
            if end:
                return end
        return "max_turns"

    async def _prompts(self) -> list[Message]:
        """One system message of `system`, that of `prompt` and the `guide`, and then the rest of `prompt`."""
        seconds = self.settings.tool_timeout
        system = await self.caller.call(self.env.system, seconds)
        guide = None
        if self.setup.guided and self.setup.has("guide"):
            guide = await self.caller.call(self.env.guide, seconds)
        prompt = await self.caller.call(self.env.prompt, seconds)
        try:
            messages = prompt_messages(prompt)
        except EtudeError as error:
            raise EtudeError(f"{type(self.env).__name__}, task {self.episode.task_id}: {error}") from None
        has_hints = self.settings.hints and self.setup.has("prompt_hints")
        if has_hints and (hints := await self.caller.call(self.env.prompt_hints, seconds)):
            messages[-1]["content"] += f"\n{as_text(hints)}"
        own_system = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
        joined = "\n\n".join(as_text(part) for part in (system, own_system, guide) if part)
        return [{"role": "system", "content": joined}, *messages] if joined else messages

    async def _renew_allowed(self) -> None:
        """Ask the environment about each argument. Every chat of the episode shares `opening.allowed`."""
        self.opening.allowed.clear()
        for tool in (self.setup.tools[name] for name in self._tools):
            masks: dict[str, ArgumentMask] = {}
            for argument in signature_of(tool.parameters).parameters:
                read = partial(argument_mask, tool=tool, argument=argument)
                likely = await self._ask("likely_values", tool.name, argument, read) if self.setup.is_narrowed else None
                if mask := likely or await self._ask("allowed", tool.name, argument, read):
                    masks[argument] = mask
            may_close = self.setup.is_narrowed and not signature_of(tool.parameters).parameters
            if may_close and (closed := await self._ask("likely_values", tool.name, None, closing_mask)):
                masks[""] = closed
            if masks:
                self.opening.allowed[tool.name] = masks
        may_narrow_reply = self.setup.is_narrowed and self.setup.allows_text
        if may_narrow_reply and (mask := await self._ask("likely_values", None, None, reply_mask)):
            self.opening.allowed[REPLY] = {REPLY: mask}

    async def _ask(
        self, hook: str, tool: str | None, argument: str | None, read: Callable[[object], ArgumentMask | None]
    ) -> ArgumentMask | None:
        ask = find_hook(self.env, hook) if self.setup.has(hook) else None
        answer = await self.caller.call(partial(ask, tool, argument), self.settings.tool_timeout) if ask else None
        try:
            return None if answer is None else read(answer)
        except ValueError as error:
            asked = f"{type(self.env).__name__}.{hook}({tool!r}, {argument!r})"
            raise BadMask(f"{asked}, task {self.episode.task_id}: {error}.") from None

    @property
    def _tools(self) -> list[str]:
        return self.episode.agents[self.agent] if self.agent else list(self.setup.tools)

    def _say(self, role: str, content: object, **fields: object) -> None:
        if self.agent:
            fields["agent"] = self.agent
        self.episode.messages.append({"role": role, "content": scrub_content(as_text(content)), **fields})

    async def _answer(self, reply: Reply) -> End | None:
        self._say("assistant", reply.text, **reply.reasoning_field())
        if not self.setup.allows_text:
            tools = [tool for tool in self._tools if is_callable(tool, self.opening.allowed)]
            self._say("user", f"Error: call one of these tools: {', '.join(tools)}")
            return None
        respond = find_hook(self.env, "respond")
        if respond and "respond" not in self.setup.rewards:
            response = await self.caller.call(partial(respond, reply.text), self.settings.tool_timeout)
            if response is not None:
                self._say("user", response)
                return None
        self.episode.answer = as_text(reply.text)
        return "max_tokens" if reply.finish == "length" else "reply"

    async def _call_tools(self, reply: Reply, turn: int) -> End | None:
        """Calls run in order. Those after a final call don't run, and are told so."""
        ids = call_ids(reply.calls, turn)
        self._say(
            "assistant", reply.text, tool_calls=list(map(call_message, ids, reply.calls)), **reply.reasoning_field()
        )
        ended = False
        for id, call in zip(ids, reply.calls, strict=True):
            step = ToolCall(turn=turn, tool=call.name, arguments=call.arguments, result="")
            started = time.perf_counter()
            try:
                if ended:
                    raise ToolError("not run, since the episode has ended")
                ended = await self._run_tool(call, step)
            except EtudeError:
                raise
            except Exception as error:
                if fault := machinery_fault(error):
                    raise MachineryFault(f"in the tool {call.name}: {fault}") from error
                cause = str(error) if isinstance(error, ToolError | Late) else describe(error)
                step.result = as_text(f"Error: {cause}")
                step.error = True
            if step.error:
                step.result = scrub_error(step.result)
            step.seconds = time.perf_counter() - started
            step.result = _clipped(step.result, self.settings.max_result_chars)
            self.episode.steps.append(step)
            self._say("tool", step.result, tool_call_id=id)
        return "final" if ended else None

    async def _run_tool(self, call: Call, step: ToolCall) -> bool:
        """Fill in the step, and return whether the call ends the episode."""
        if call.name not in self._tools:
            raise ToolError(f"no tool is named {call.name!r}. Tools: {', '.join(self._tools)}")
        tool = self.setup.tools[call.name]
        arguments = tool.bind(call.arguments)
        if tool.is_outside and not tool.checks_itself:
            require_fitting(tool, arguments)
        if self.env.refuses_disallowed:
            require_allowed(tool.name, call.arguments, arguments, self.opening.allowed)
        if fault := draw_fault(self.setup, self.episode, tool):
            inject(fault, step, self.settings.tool_timeout)
            return False
        if tool.is_outside:
            method = partial(self.env.call_tool, tool.name, arguments)
        else:
            method = partial(getattr(self.env, tool.name), **arguments)
        value = await self.caller.call(method, self.settings.tool_timeout)
        try:
            value = _record(value, step)
        except Exception as error:
            raise MachineryFault(f"its result cannot be used. {describe(error)}") from error
        if tool.final and not step.error:
            if value is not None:
                self.episode.answer = step.result
            else:
                self.episode.answer = next(map(as_text, arguments.values()), None)
        return tool.final


def _record(returned: object, step: ToolCall) -> object:
    """Put what a tool returned into its step, and give the value that the model is shown."""
    if isinstance(returned, Result):
        step.reward = float(returned.reward)
        step.error = as_verdict(returned.error, "Result.error")
        step.violation = as_verdict(returned.violation, "Result.violation")
        returned = returned.value
    step.result = scrub_content(as_text(returned))
    return returned


def _clipped(result: str, most_chars: int) -> str:
    extra = len(result) - most_chars
    return f"{result[:most_chars]}... [{extra} more characters]" if extra > 0 else result
