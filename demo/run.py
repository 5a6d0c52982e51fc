"""Streams a few chats from `vllm serve` with the plugin on, and reports how the drafts fared."""

import argparse
import tempfile
from pathlib import Path

import torch
from tqdm import tqdm

from demo.server import PROMPTS, TARGET, Server, serve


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
    parser.add_argument("--chats", type=int, default=3, choices=range(1, len(PROMPTS) + 1))
    args = parser.parse_args()
    log = Path(tempfile.mkdtemp(prefix="ascend-spec-demo-"), "server.log")
    device = torch.get_device_module("npu").get_device_name()
    print(f"Device: {device}. Server log: {log}")
    flags = ["--dtype", "float32"] if "Emulated" in device else []  # the fastest on a CPU
    progress = tqdm(bar_format="Starting vllm serve, which takes a few minutes: {elapsed}")
    with serve(log, flags, on_wait=progress.update) as server:
        progress.close()
        for prompt in PROMPTS[: args.chats]:
            chat(server, prompt, max_tokens=64)
        report(server)


if __name__ == "__main__":
    main()
