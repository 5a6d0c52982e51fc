"""Starts `vllm serve` with the demo pair on loopback, and reads its counters."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from huggingface_hub import hf_hub_download
from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ascend_spec.processes import killed_afterwards

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
DRAFT = Path(__file__).parent / "draft"
PROMPTS = Path(__file__).with_name("prompts.txt").read_text().splitlines()  # none is trained on
POSITIONS = 3
START_TIMEOUT_S = 1200

_TARGET_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
)
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}


@dataclass(frozen=True)
class Acceptance:
    steps: int  # in which drafts were verified, summed over requests
    accepted: list[int]  # at each draft position

    @property
    def length(self) -> float:
        return 1 + sum(self.accepted) / self.steps


@dataclass(frozen=True)
class Scrape:
    """One page of /metrics. Counters that are to be compared must come from the same one."""

    samples: list[Sample]

    def totals(self, name: str, **labels: str) -> list[int]:
        own = (sample for sample in self.samples if sample.name == name)
        return [int(sample.value) for sample in own if labels.items() <= sample.labels.items()]

    def by(self, label: str, name: str) -> Counter[str]:
        values = {sample.labels[label] for sample in self.samples if sample.name == name}
        return Counter({value: sum(self.totals(name, **{label: value})) for value in values})


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]

    @property
    def client(self) -> OpenAI:
        http = httpx.Client(trust_env=False)
        return OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=http)

    def is_up(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        return False

    def scrape(self) -> "Scrape":
        page = httpx.get(f"{self.url}/metrics", trust_env=False).raise_for_status().text
        return Scrape(
            [s for family in text_string_to_metric_families(page) for s in family.samples]
        )

    def totals(self, name: str, **labels: str) -> list[int]:
        return self.scrape().totals(name, **labels)

    def acceptance(self) -> Acceptance:
        """Over all data-parallel ranks."""
        page = self.scrape()
        steps = page.totals("vllm:spec_decode_num_drafts_total")
        name = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
        positions = range(len(page.totals(name)) // len(steps))
        return Acceptance(
            sum(steps), [sum(page.totals(name, position=str(at))) for at in positions]
        )

    def draft_steps(self, mode: str) -> int:
        return sum(self.totals("ascend_spec_draft_steps_total", mode=mode))


def target_folder(model: str = TARGET) -> str:
    """Fetched file by file. vLLM would list a commit's files, which some mirrors cannot."""
    paths = [hf_hub_download(model, name) for name in _TARGET_FILES]
    return str(Path(paths[0]).parent)


def _serve_words(
    target: str, draft: Path, flags: Sequence[str], plugin: bool, positions: int, method: str
) -> list[str]:
    speculation = {"method": method, "model": str(draft), "num_speculative_tokens": positions}
    return [
        target,
        *(("--speculative-config", json.dumps(speculation)) if positions else ()),
        *("--additional-config", json.dumps({"ascend_spec": {"enabled": plugin}})),
        # Small, so that it starts quickly on a CPU.
        *("--max-model-len", "512", "--max-num-seqs", "8", "--max-num-batched-tokens", "256"),
        *("--kv-cache-memory-bytes", str(2**28)),
        *("--compilation-config", json.dumps({"cudagraph_mode": "FULL_DECODE_ONLY"})),
        *flags,
    ]


@contextmanager
def serve(
    log: Path,
    flags: Sequence[str] = (),
    target: str = TARGET,
    draft: Path = DRAFT,
    plugin: bool = True,
    on_wait: Callable[[], object] = lambda: None,
    positions: int = POSITIONS,  # 0 is no speculation
    method: str = "eagle3",
) -> Iterator[Server]:
    if target == TARGET:
        target, flags = target_folder(), ["--served-model-name", TARGET, *flags]
    words = _serve_words(target, draft, flags, plugin, positions, method)
    with running(words, log, on_wait) as server:
        yield server


@contextmanager
def running(
    words: Sequence[str], log: Path, on_wait: Callable[[], object] = lambda: None
) -> Iterator[Server]:
    """`words` are those after `vllm serve`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", *words]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | _ENVIRONMENT
        )
    server = Server(f"http://127.0.0.1:{port}", process)
    try:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not server.is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-40:])
                raise RuntimeError(f"vllm serve did not start. The end of {log}:\n{tail}")
            on_wait()
            time.sleep(0.5)
        yield server
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    with killed_afterwards(psutil.Process(process.pid)) as family:
        process.terminate()
        psutil.wait_procs(family, timeout=20)
