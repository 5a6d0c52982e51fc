"""Streams a few chats from `vllm serve` with the plugin on, and reports how the drafts fared."""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ascend_spec.hosts.common import adapter
from demo.server import PROMPTS, TARGET, Scrape, Server, serve

# The answer repeats parts of this, so the lookup can draft it.
EDIT = (
    "Repeat this note, with Monday in place of Friday:\n\n"
    "The Tallinn office will replace its badge readers on Friday. Bring your old badge to "
    "Marguerite at the loading dock, and collect a new one before noon."
)
# A request that asks for its own counts gets the lookup only if the launch names it.
OPTIONS = {"ascend_spec": {"enabled": True, "lookup": True}}
LOADS = (1, 4, 16)  # requests at once
UNDER_LOAD = "List the days of the week, with a short sentence about each."


def chat(server: Server, prompt: str, max_tokens: int) -> None:
    print(f"\n> {prompt}")
    for chunk in server.client.chat.completions.create(
        model=TARGET,
        messages=[{"role": "user", "content": prompt}],
        max_tokens=max_tokens,
        temperature=0,
        stream=True,
        extra_body={"vllm_xargs": {"ascend_spec_steps": 1}},  # so that every step has K drafts
    ):
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()


def report_sources(before: Scrape, after: Scrape) -> None:
    names = (f"ascend_spec_{kind}_tokens_total" for kind in ("accepted", "drafted"))
    accepted, drafted = (after.by("source", name) - before.by("source", name) for name in names)
    print(
        f"[The draft model: {accepted['model']} of {drafted['model']} accepted."
        f" The lookup: {accepted['lookup']} of {drafted['lookup']}.]"
    )


def pile_up(server: Server, requests: int) -> None:
    def ask(number: int) -> object:
        message: Any = {"role": "user", "content": UNDER_LOAD}
        return server.client.chat.completions.create(
            model=TARGET, messages=[message], max_tokens=48, temperature=0
        )

    name = "ascend_spec_steps_by_drafts_total"
    with ThreadPoolExecutor(requests) as clients:
        list(clients.map(ask, range(requests)))  # a new load is probed first, at several depths
        before = server.scrape()
        list(clients.map(ask, range(requests)))
    steps = server.scrape().by("drafts", name) - before.by("drafts", name)
    mean = sum(int(k) * count for k, count in steps.items()) / steps.total()
    chosen = ", ".join(f"K={k} in {count}" for k, count in sorted(steps.items()))
    print(f"  {requests:2} at once: K = {mean:.1f} on average ({chosen} steps)", flush=True)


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
    adapts = adapter.release() != "0.23.0"
    flags = ["--additional-config", json.dumps(OPTIONS)]
    # float32 is the fastest on a CPU. But drafts hardly pay in it, so K would not fall with load.
    flags += ["--dtype", "float32"] * ("Emulated" in device and not adapts)
    flags += ["--max-num-seqs", str(max(LOADS))] * adapts
    progress = tqdm(bar_format="Starting vllm serve, which takes a few minutes: {elapsed}")
    with serve(log, flags, on_wait=progress.update) as server:
        progress.close()
        for prompt in [*PROMPTS[: args.chats], EDIT]:
            before = server.scrape()
            chat(server, prompt, max_tokens=64)
            report_sources(before, server.scrape())
        report(server)
        if adapts:
            print("\nEach step chooses how many drafts to verify. Once it has tried each load:")
            for requests in LOADS:
                pile_up(server, requests)


if __name__ == "__main__":
    main()
