"""Streams a few chats from `vllm serve` with the plugin on, and reports how the drafts fared."""

import argparse
import json
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import torch
from tqdm import tqdm

from demo.server import PROMPTS, TARGET, Server, serve

# The answer repeats parts of this, so the lookup can draft it.
EDIT = (
    "Repeat this note, with Monday in place of Friday:\n\n"
    "The Tallinn office will replace its badge readers on Friday. Bring your old badge to "
    "Marguerite at the loading dock, and collect a new one before noon."
)
OPTIONS = {"ascend_spec": {"enabled": True, "lookup": True}}


def chat(server: Server, prompt: str, max_tokens: int) -> None:
    print(f"\n> {prompt}")
    for chunk in server.client.chat.completions.create(
        model=TARGET,
        messages=[{"role": "user", "content": prompt}],
        max_tokens=max_tokens,
        temperature=0,
        stream=True,
    ):
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()


def by_source(server: Server) -> Counter[tuple[str, str]]:
    counts = product(("drafted", "accepted"), ("model", "lookup"))
    name = "ascend_spec_{}_tokens_total".format
    return Counter({(n, s): sum(server.totals(name(n), source=s)) for n, s in counts})


def report_sources(counts: Counter[tuple[str, str]]) -> None:
    print(
        f"[The draft model: {counts['accepted', 'model']} of {counts['drafted', 'model']} accepted."
        f" The lookup: {counts['accepted', 'lookup']} of {counts['drafted', 'lookup']}.]"
    )


def report(server: Server) -> None:
    acceptance = server.acceptance()
    print(f"\nDrafts accepted, of {acceptance.steps} verified at each position:")
    for position, count in enumerate(acceptance.accepted):
        print(f"  position {position}: {count:5}  {count / acceptance.steps:4.0%}")
    print(f"Acceptance length: {acceptance.length:.2f} tokens a step")
    replays, eager = server.draft_steps("graph"), server.draft_steps("eager")
    print(f"Draft graph replays: {replays} (eager steps: {eager})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=2, choices=range(1, len(PROMPTS) + 1))
    args = parser.parse_args()
    log = Path(tempfile.mkdtemp(prefix="ascend-spec-demo-"), "server.log")
    device = torch.get_device_module("npu").get_device_name()
    print(f"Device: {device}. Server log: {log}")
    flags = ["--dtype", "float32"] if "Emulated" in device else []  # the fastest on a CPU
    flags += ["--additional-config", json.dumps(OPTIONS)]
    progress = tqdm(bar_format="Starting vllm serve, which takes a few minutes: {elapsed}")
    with serve(log, flags, on_wait=progress.update) as server:
        progress.close()
        for prompt in [*PROMPTS[: args.chats], EDIT]:
            before = by_source(server)
            chat(server, prompt, max_tokens=64)
            report_sources(by_source(server) - before)
        report(server)


if __name__ == "__main__":
    main()
