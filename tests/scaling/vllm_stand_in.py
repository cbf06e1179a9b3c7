"""A stand-in for vLLM's server on loopback, with plain `transformers` and PEFT behind it.

Its fields and behaviour follow the source of vLLM 0.36: every token is sampled under the grammar's mask, a stop token
is among the ids, and what a request leaves unset comes from the model's generation defaults.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import llguidance
import llguidance.hf
import peft
import torch
import transformers
from pydantic import BaseModel, ConfigDict, Field


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class StructuredOutputs(Strict):
    grammar: str


class Completion(Strict):
    model: str
    prompt: list[int]
    max_tokens: int = 16
    temperature: float = 0.6
    top_k: int = 2
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int = Field(0, lt=2**63)
    stop: list[str] = []
    stop_token_ids: list[int] = []
    logprobs: int | None = None
    return_token_ids: bool = False
    structured_outputs: StructuredOutputs | None = None


class Load(Strict):
    lora_name: str
    lora_path: str


class StandIn:
    """`fault` is `raw_logprobs`, `no_adapter`, `no_grammar`, `no_updating`, `no_ids`, `short` or `lost_reply`."""

    def __init__(self, model, fault=None):
        self.model, self.fault, self.lock = model, fault, threading.Lock()
        self.base = transformers.AutoModelForCausalLM.from_pretrained(model)
        self.tokens = llguidance.hf.from_tokenizer(
            transformers.AutoTokenizer.from_pretrained(model), self.base.config.vocab_size
        )
        self.adapters, self.loaded, self.most_at_once = {}, [], 0

    def answer(self, path, body):
        if path == "/v1/models":
            cards = [{"id": "base", "max_model_len": 64 if self.fault == "short" else 2048}]
            return 200, {
                "object": "list",
                "data": cards + [{"id": name, "max_model_len": None} for name in self.adapters],
            }
        if path == "/v1/completions" and (request := Completion(**body)).model in self.adapters:
            return 200, {"choices": [self.complete(request)]}
        if path == "/v1/load_lora_adapter" and self.fault != "no_updating":
            if (load := Load(**body)).lora_name in self.adapters:
                return 400, {"error": {"message": "It has already been loaded."}}
            fresh = transformers.AutoModelForCausalLM.from_pretrained(self.model)
            self.adapters[load.lora_name] = peft.PeftModel.from_pretrained(fresh, load.lora_path).eval()
            self.loaded.append(load.lora_name)
            self.most_at_once = max(self.most_at_once, len(self.adapters))
            return (504, "Gateway Timeout") if self.fault == "lost_reply" else (200, "Success")
        if path == "/v1/unload_lora_adapter" and self.adapters.pop(body["lora_name"], None):
            return 200, "Success"
        return 404, {"error": {"message": "Not Found"}}

    @torch.no_grad()
    def complete(self, request):
        network = self.base if self.fault == "no_adapter" else self.adapters[request.model]
        held = request.structured_outputs and self.fault != "no_grammar"
        matcher = held and llguidance.LLMatcher(
            self.tokens, llguidance.grammar_from("grammar", request.structured_outputs.grammar)
        )
        stream, ids, logprobs = torch.Generator().manual_seed(request.seed), [], []
        while len(ids) < request.max_tokens and not set(ids[-1:]) & set(request.stop_token_ids):
            raw = network(input_ids=torch.tensor([request.prompt + ids]), use_cache=False).logits[0, -1]
            logits = raw / (request.temperature or 1)
            if matcher:
                logits[
                    torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[: len(raw)] == 0
                ] = -torch.inf
            if request.top_k:
                logits[logits < logits.topk(request.top_k).values[-1]] = -torch.inf
            id = int(
                torch.multinomial(logits.softmax(-1), 1, generator=stream) if request.temperature else logits.argmax()
            )
            ids.append(id)
            logprobs.append(float((raw if self.fault == "raw_logprobs" else logits).log_softmax(-1)[id]))
            if matcher:
                matcher.try_consume_tokens([id])
        return {
            "index": 0,
            "text": "",
            "token_ids": ids if request.return_token_ids and self.fault != "no_ids" else None,
            "logprobs": None if request.logprobs is None else {"token_logprobs": logprobs},
            "finish_reason": "stop" if ids[-1] in request.stop_token_ids else "length",
        }


@contextlib.contextmanager
def standing_in(model, fault=None):
    stand_in = StandIn(model, fault)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            with stand_in.lock:
                status, reply = stand_in.answer(self.path, body)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                if not isinstance(reply, str):
                    self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        stand_in.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        server.shutdown()
