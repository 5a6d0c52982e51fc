"""Draws requests over every route that generates, and every sampling parameter."""

import random
import string
from dataclasses import dataclass, replace

from ascend_spec.reference.tiny_models import END_THINK, EOS, THINK, VOCAB
from tests.harness.engine import RUNNER_V2

MODEL = "tiny"
CONTEXT = 384

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
BATCH = "/v1/chat/completions/batch"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
TOKENS = "/inference/v1/generate"
SCORING = "/generative_scoring"

PRINTABLE = string.ascii_letters + string.digits + string.punctuation
SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": [1, 22, "x"]}},
    "required": ["a"],
    "additionalProperties": False,
}
GRAMMARS = [
    {"json": SCHEMA, "disable_any_whitespace": True},
    {"json_object": True},
    {"regex": "[a-m]{2,5}-[0-9]{3}"},
    {"regex": "[!-~]{3,12}"},  # loose, so that drafts are accepted under it
    {"choice": ["yes", "no", "maybe"]},
    {"grammar": 'root ::= "(" [A-z]+ ")"'},
]
# vLLM gives these to guidance and to outlines. A plain 0.23 server has only its first backend.
OTHER_BACKENDS = [
    {"regex": "(?i)[a-m]{3,6}"},
    {"json": {"type": "object", "patternProperties": {"^a$": {"type": "integer"}}}},
]
TOOL = {"name": "f", "parameters": SCHEMA}
TOOL_CALL = r'[!-z]{0,3}<tool_call>\{"name": "f", "arguments": \{"a": [1-9]\}\}</tool_call>'


@dataclass(frozen=True)
class Case:
    route: str
    body: dict
    needs_plugin: bool = False  # to record its answer
    refused_for: str = ""  # the parameter that an HTTP 400 must name
    is_contradictory: bool = False  # it rules out every token, so any answer will do

    @property
    def sampling(self):
        return self.body.get("sampling_params", self.body)

    @property
    def has_one_answer(self):
        return not (self.refused_for or self.is_contradictory)

    def with_temperature_times(self, factor):
        sampling = self.sampling | {"temperature": self.sampling.get("temperature", 1) * factor}
        nested = "sampling_params" in self.body
        return replace(self, body=self.body | {"sampling_params": sampling} if nested else sampling)

    @property
    def choices(self):
        """How many an answer has. Some routes have no such field."""
        if self.route in (RESPONSES, MESSAGES, SCORING):
            return 0
        prompts = self.body.get("prompt") or self.body.get("messages") or self.body["token_ids"]
        return self.sampling.get("n", 1) * (len(prompts) if isinstance(prompts[0], list) else 1)


class Draw(random.Random):
    def one_in(self, n):
        return self.randrange(n) == 0

    def some(self, n, /, **values):
        """Each of `values`, once in `n` times."""
        return {name: value for name, value in values.items() if self.one_in(n)}

    def prompt_length(self):
        """Most are short. The others grow into a second block, or take several chunks."""
        spans = [(1, 12), (118, 130), (130, 270)]
        return self.randint(*self.choices(spans, weights=[16, 2, 1])[0])

    def tokens(self, count):
        return [self.randrange(THINK) for _ in range(count)]

    def prompt(self):
        if (length := self.prompt_length()) < 256:
            return self.tokens(length)
        return [*Draw(0).tokens(256), *self.tokens(length - 256)]  # for the prefix cache

    def text(self):
        return "".join(self.choices(PRINTABLE, k=self.prompt_length()))

    def stop_strings(self):
        """So many that one ends most answers, and that two often fall in one step."""
        return [*self.sample(PRINTABLE, 30), *self.some(2, ab=0, xyz=0)]

    def randomness(self, choices=True):
        if self.one_in(8):
            return {"temperature": 1.0, "top_k": 1}  # unseeded, yet with one possible answer
        if not self.one_in(3):
            return {"temperature": 0}
        return {
            "temperature": self.choice([0.2, 0.5, 1.0, 1.5]),
            "seed": self.choice([0, -7, 2**63 - 9, self.randrange(2**32)]),
            **self.some(3, top_k=self.choice([2, 5, 1000]), top_p=0.7),
            **(self.some(3, min_p=0.2, n=self.randint(2, 3)) if choices else {}),
        }

    def penalties(self):
        return self.some(7, presence_penalty=1.5, frequency_penalty=-0.7, repetition_penalty=1.4)

    def bias(self):
        return {str(token): self.uniform(-5, 5) for token in self.tokens(20)}

    def limits(self):
        """What narrows the choice of tokens. A grammar comes alone, or none might be left."""
        if self.one_in(6):
            return {"structured_outputs": self.choice(GRAMMARS)}
        allowed = self.sample(range(VOCAB), self.choice([60, 200]))
        return self.some(5, allowed_token_ids=allowed, ignore_eos=True, min_tokens=3)

    def sampling(self):
        """What completions, chats and the token route all take."""
        return {
            "max_tokens": self.randint(3, 12),
            **self.randomness(),
            **self.penalties(),
            **self.limits(),
            **self.some(4, stop=self.stop_strings(), include_stop_str_in_output=True),
            **self.some(8, logit_bias=self.bias(), stop_token_ids=self.tokens(25)),
            **self.some(8, skip_special_tokens=False, spaces_between_special_tokens=False),
            **self.some(8, prompt_logprobs=self.randint(0, 2)),
        }

    def repetition(self):
        rule = {"max_pattern_size": 2, "min_pattern_size": 1, "min_count": 2}
        return self.some(10, repetition_detection=rule)

    def bad_words(self):
        words = [
            *self.sample(PRINTABLE, 20),
            *map("".join, zip(PRINTABLE, PRINTABLE[::-1], strict=True)),
        ]
        return self.some(5, bad_words=words)

    def delivery(self, body):
        """How it is queued and sent back."""
        body |= self.some(4, priority=self.randint(-2, 2)) | self.some(10, cache_salt="salt")
        if self.one_in(2):
            body.pop("prompt_logprobs", None)  # a stream has no place for them
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def completion(self):
        prompt = self.prompt() + [END_THINK] * self.randint(0, 1)  # a grammar waits for that
        body = {"prompt": self.choice([prompt, prompt, self.text(), [prompt, self.tokens(3)]])}
        body |= self.sampling() | self.repetition() | self.some(12, truncate_prompt_tokens=5)
        body |= self.some(3, logprobs=self.randint(0, 3)) | self.some(6, echo=True)
        body |= {"return_token_ids": not self.one_in(4), "return_tokens_as_token_ids": True}
        return COMPLETIONS, self.delivery(body)

    def echo(self):
        body = {"prompt": self.prompt(), "max_tokens": self.choice([0, 4, 9]), "echo": True}
        body |= {
            "logprobs": self.randint(0, 2),
            "n": 3,
            "temperature": 1,
            "seed": self.randrange(99),
        }
        return COMPLETIONS, self.delivery(body | {"return_tokens_as_token_ids": True})

    def long_prompt_logprobs(self):
        body = {"prompt": self.tokens(self.randint(70, 200)), "max_tokens": 3, "temperature": 0}
        return COMPLETIONS, body | {"prompt_logprobs": 1}

    def to_the_last_position(self):
        body = {"prompt": self.tokens(CONTEXT - (room := self.randint(1, 7))), "max_tokens": room}
        return COMPLETIONS, self.delivery(body | {"temperature": 0, "return_token_ids": True})

    def other_backend(self):
        body = {"prompt": [*self.prompt(), END_THINK], "max_tokens": 8, "temperature": 0}
        return COMPLETIONS, self.delivery(
            body | {"structured_outputs": self.choice(OTHER_BACKENDS)}
        )

    def beam_search(self):
        body = {"prompt": self.tokens(4), "max_tokens": 2, "temperature": 0, "n": 2}
        return COMPLETIONS, body | {"use_beam_search": True, **self.some(2, length_penalty=0.5)}

    def conversation(self, thinking=None):
        thinking = self.one_in(2) if thinking is None else thinking
        messages = [{"role": "user", "content": self.text()}]
        return {"messages": messages, "chat_template_kwargs": {"enable_thinking": thinking}}

    def think_bias(self):
        """So that reasoning starts and ends in the middle of answers."""
        return {"logit_bias": {str(THINK): self.uniform(2, 4), str(END_THINK): self.uniform(2, 4)}}

    def chat(self):
        body = self.conversation() | self.think_bias() | self.sampling() | self.repetition()
        if "structured_outputs" not in body:
            body |= self.bad_words()
        if self.one_in(3):
            body |= {"logprobs": True, "top_logprobs": self.randint(0, 3)}
        body |= self.some(8, include_reasoning=False)
        body |= {"return_token_ids": not self.one_in(4), "return_tokens_as_token_ids": True}
        return CHAT, self.delivery(body)

    def response_format(self):
        wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}
        body = self.conversation() | self.think_bias() | self.randomness()
        return CHAT, self.delivery(body | {"max_completion_tokens": 14, "response_format": wanted})

    def tool_call(self):
        choice = self.choice(["auto", "required", {"type": "function", "function": {"name": "f"}}])
        body = self.conversation(thinking=False) | {"temperature": 0, "max_tokens": 64}
        body |= {"tools": [{"type": "function", "function": TOOL}], "tool_choice": choice}
        body["logit_bias"] = {str(token): -20 for token in (197, 198, 201, 220)}  # white space
        body["logit_bias"] |= {str(ord("]") - ord("!")): 10}
        if choice == "auto":
            body["structured_outputs"] = {"regex": TOOL_CALL}
        return CHAT, self.delivery(body)

    def batch(self):
        body = {"messages": [self.conversation()["messages"] for _ in range(2)], "max_tokens": 6}
        return BATCH, body | self.randomness(choices=False) | self.penalties()

    def response(self):
        body = self.conversation() | self.think_bias() | self.randomness(choices=False)
        body |= {"input": body.pop("messages"), "max_output_tokens": self.randint(3, 12)}
        body |= self.penalties() | self.some(3, stop=self.stop_strings())
        return RESPONSES, body | {"store": False, "stream": self.one_in(2)}

    def message(self):
        body = self.conversation() | {"max_tokens": self.randint(3, 12), "temperature": 0}
        return MESSAGES, body | self.some(2, stop_sequences=self.stop_strings(), stream=True)

    def token_route(self):
        sampling = self.sampling() | self.repetition() | self.some(6, flat_logprobs=True)
        if "structured_outputs" not in sampling:
            sampling |= self.bad_words()
        if self.one_in(3):
            sampling |= {"logprobs": 3, **self.some(2, logprob_token_ids=self.sample(range(99), 3))}
        if "prompt_logprobs" in sampling:
            sampling.pop("flat_logprobs", None)  # this route cannot write those out
        body = {"token_ids": [*self.prompt(), END_THINK], "sampling_params": sampling}
        return TOKENS, self.delivery(body)

    def scoring(self):
        body = {"query": self.prompt(), "items": [self.tokens(2), self.tokens(5)]}
        body |= {"label_token_ids": self.sample(range(VOCAB), self.randint(2, 5))}
        return SCORING, body | self.some(2, apply_softmax=False, item_first=True)

    def case(self, kind):
        route, body = kind(self)
        sampling = body.get("sampling_params", body)
        needs_plugin = "seed" in sampling or sampling.get("structured_outputs") in OTHER_BACKENDS
        return Case(route, body | {"model": MODEL}, needs_plugin and not RUNNER_V2)


KINDS = {
    Draw.completion: 30,
    Draw.chat: 24,
    Draw.token_route: 10,
    Draw.response: 5,
    Draw.message: 4,
    Draw.scoring: 4,
    Draw.echo: 3,
    Draw.long_prompt_logprobs: 2,
    Draw.response_format: 2,
    Draw.tool_call: 2,
    Draw.other_backend: 2,
    Draw.batch: 2,
    Draw.beam_search: 1,
    Draw.to_the_last_position: 1,
}


def _with_sampling(**sampling):
    body = {"token_ids": [1, 2, END_THINK], "sampling_params": {"max_tokens": 6, **sampling}}
    return TOKENS, body | {"model": MODEL}


def _refused(parameter, value, **others):
    return Case(*_with_sampling(**{parameter: value}, **others), refused_for=parameter)


REFUSED = [
    _refused("allowed_token_ids", [VOCAB]),
    _refused("logit_bias", {"3": float("nan")}),
    _refused("temperature", float("nan")),
    _refused("temperature", float("inf")),
    _refused("repetition_penalty", float("nan")),
    _refused("bad_words", [" "]),
    _refused("logprobs", 21),
    _refused("structured_outputs", {"json_object": False}),
    _refused("structured_outputs", {"json": ""}),
    _refused("repetition_penalty", 1e39),
]
_NEGATIVE_ID = (SCORING, {"query": [-5], "items": [[1]], "label_token_ids": [1]})
_CACHED_PROMPT = {"skip_reading_prefix_cache": False, "prompt_logprobs": 1}
_THINKING = {"token_ids": [1, THINK], "model": MODEL}
if RUNNER_V2:
    OF_THIS_HOST = [
        _refused("allowed_token_ids", [1] * 1025),
        _refused("stop_token_ids", list(range(128)), min_tokens=1),
        _refused("seed", 2**63),
        _refused("seed", 2**63 - 1, n=2),
        _refused("max_tokens", 2**31),
        _refused("logit_bias", dict.fromkeys(map(str, range(1025)), 1)),
        Case(*_NEGATIVE_ID, refused_for="Token id -5"),
        Case(*_with_sampling(temperature=0, **_CACHED_PROMPT)),
        Case(*_with_sampling(temperature=0, allowed_token_ids=[1, 2] * 512)),
        Case(*_with_sampling(temperature=0, stop_token_ids=list(range(127)), min_tokens=1)),
        Case(*_with_sampling(seed=2**63 - 2, n=2)),
        *(
            Case(TOKENS, _THINKING | {"sampling_params": {"max_tokens": 8, "temperature": 0} | own})
            for own in ({"thinking_token_budget": 2}, {"thinking_token_budget": 3})
        ),
    ]
else:
    OF_THIS_HOST = [
        _refused("thinking_token_budget", 2),
        Case(*_with_sampling(**_CACHED_PROMPT), refused_for="skip_reading_prefix_cache"),
        Case(*_NEGATIVE_ID, refused_for="prompt"),
        Case(
            TOKENS,
            _with_sampling()[1] | {"features": {"mm_hashes": {}, "mm_placeholders": {}}},
            refused_for="features",
        ),
    ]
CONTRADICTORY = [
    Case(*_with_sampling(temperature=temperature, **sampling), is_contradictory=True)
    for temperature in (0, 1)
    for sampling in (
        {"allowed_token_ids": [EOS], "min_tokens": 4, "logprobs": 1},
        {"allowed_token_ids": [0], "bad_words": ["!"], "top_p": 0.5},
        {"allowed_token_ids": [0], "structured_outputs": {"choice": ["a"]}},
        {"min_tokens": 2, "stop_token_ids": [-VOCAB - 1, *range(VOCAB + 1)]},
        {"min_tokens": 5, "structured_outputs": {"choice": ["a"]}},
    )
]


def draw_cases(count, seed=0):
    """Each kind comes at least once, and so does each request that cannot be honoured."""
    draw, fixed = Draw(seed), REFUSED + OF_THIS_HOST + CONTRADICTORY
    more = draw.choices(list(KINDS), list(KINDS.values()), k=count - len(fixed) - len(KINDS))
    return fixed + [draw.case(kind) for kind in (*KINDS, *more)]
