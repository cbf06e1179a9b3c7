"""Runs one agent in three frameworks under their usual tracing: `python -m tests.logs.traced_agents FOLDER`.

The model and LangSmith are stand-ins on loopback, and spans go to a file for each setup. It is a program of its own,
since instrumentation patches the whole process.
"""

import contextlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

INSTRUCTIONS = "You plan trips."
SHORT = "What do I pack for Tromsø?"
LONG = "And for a month?"
"""Its last spans have more than the 128 attributes that OpenTelemetry's SDK keeps by default."""
TURNS = {
    SHORT: [[("weather", {"city": "Tromsø", "days": 2}), ("clock", {})], [("weather", {"city": "Oslo", "days": 1})]],
    LONG: [[("weather", {"city": city, "days": days}) for days in range(12)] for city in ("Bodø", "Alta", "Oslo")],
}
ANSWER = "A warm coat."


def weather(city: str, days: int) -> str:
    """Forecasts the weather."""
    return f"{days} days of snow in {city}"


def clock() -> str:
    """Tells the time."""
    return "noon"


def book(hotel: str) -> str:
    """Books a room."""
    raise AssertionError("The model never calls it")


TOOLS = [weather, clock, book]


def next_calls(history):
    """The calls of the turn after this history, each with its id. There are none once all have been answered."""
    text = json.dumps(history, ensure_ascii=False)
    for number, turn in enumerate(TURNS[SHORT if SHORT in text else LONG]):
        if f"call_{number}_0" not in text:
            return [(f"call_{number}_{place}", name, json.dumps(given)) for place, (name, given) in enumerate(turn)]
    return []


class StandIn(ThreadingHTTPServer):
    """Answers as OpenAI's two APIs do, and keeps the runs that LangSmith's client sends."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.histories = {}
        self.runs = {}

    def completion(self, request):
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in next_calls(request["messages"])
        ]
        message = {"role": "assistant", **({"content": None, "tool_calls": calls} if calls else {"content": ANSWER})}
        return {
            "id": f"chat_{os.urandom(8).hex()}",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13},
        }

    def response(self, request):
        id = f"resp_{os.urandom(8).hex()}"
        history = [self.histories.get(request.get("previous_response_id")), request["input"]]
        output = [
            {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name, "arguments": arguments}
            for call, name, arguments in next_calls(history)
        ]
        if not output:
            text = {"type": "output_text", "text": ANSWER, "annotations": []}
            output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}]
        self.histories[id] = [history, output]
        return {
            **{name: request.get(name) for name in ("model", "instructions", "tools", "previous_response_id")},
            "id": id,
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "usage": {
                "input_tokens": 10,
                "output_tokens": 3,
                "total_tokens": 13,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def keep_run(self, run):
        """A run is posted when it starts, and patched when it ends."""
        self.runs.setdefault(run["id"], {}).update({name: value for name, value in run.items() if value is not None})
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answers = {"/v1/chat/completions": self.server.completion, "/v1/responses": self.server.response}
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send(answers.get(self.path, self.server.keep_run)(request))

    do_PATCH = do_POST

    def do_GET(self):
        self.send({})

    def send(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def spans_into(file):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    with file.open("w") as out:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        yield provider


def agents_sdk(folder):
    import agents
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_trace_processors([])  # its own would upload to OpenAI
    agent = agents.Agent(name="planner", instructions=INSTRUCTIONS, tools=list(map(agents.function_tool, TOOLS)))
    setups = [
        ("agents_sdk", "responses", {}),
        ("agents_sdk_chained", "responses", {"auto_previous_response_id": True}),
        ("agents_sdk_chat", "chat_completions", {}),
    ]
    for name, api, options in setups:
        agents.set_default_openai_api(api)
        with spans_into(folder / f"{name}.json") as provider:
            OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
            for question in TURNS:
                agents.Runner.run_sync(agent, question, **options)
            OpenAIAgentsInstrumentor().uninstrument()


def pydantic_ai(folder):
    from pydantic_ai import Agent, InstrumentationSettings

    with spans_into(folder / "pydantic_ai.json") as provider:
        Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
        agent = Agent("openai:big", instructions=INSTRUCTIONS, tools=TOOLS)
        for question in TURNS:
            agent.run_sync(question)


def langgraph(folder, server):
    import langsmith
    from langchain.agents import create_agent
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from openinference.instrumentation.langchain import LangChainInstrumentor

    agent = create_agent("openai:big", TOOLS, system_prompt=INSTRUCTIONS)

    def ask():
        for question in TURNS:
            agent.invoke({"messages": [{"role": "user", "content": question}]})
        wait_for_all_tracers()

    with spans_into(folder / "langgraph_openinference.json") as provider:
        LangChainInstrumentor().instrument(tracer_provider=provider)
        ask()
        LangChainInstrumentor().uninstrument()
    with langsmith.tracing_context(enabled=True, client=langsmith.Client(server.url, auto_batch_tracing=False)):
        ask()
    (folder / "langgraph_runs.json").write_text("".join(json.dumps(run) + "\n" for run in server.runs.values()))
    with spans_into(folder / "langgraph_otel.json") as provider:
        client = langsmith.Client(server.url, tracing_mode="otel", otel_tracer_provider=provider)
        with langsmith.tracing_context(enabled=True, client=client):
            ask()
        client.flush()


def stay_on_loopback():
    """Refuses a look-up of any other host, or a connection to one. Returns the list that collects those refused."""
    refused = []

    def check(event, arguments):
        if event == "socket.getaddrinfo":
            host = arguments[0]
        elif event in ("socket.connect", "socket.sendto"):
            host = arguments[1][0]
        else:
            return
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise PermissionError(f"{host} is not loopback")

    sys.addaudithook(check)
    return refused


def main():
    folder = Path(sys.argv[1])
    refused = stay_on_loopback()
    for name in list(os.environ):
        if name.upper().startswith(("OTEL_", "LANG", "OPENAI_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY="none", LANGSMITH_ENDPOINT=server.url)
        agents_sdk(folder)
        pydantic_ai(folder)
        langgraph(folder, server)
        server.shutdown()
    assert not refused, f"A framework tried to reach {refused}"


if __name__ == "__main__":
    main()
