"""A launch script in the manner of the host's guides is mended by what `check` says of it."""

import re
import shlex

import pytest

from ascend_spec.tools.check.line import split_off
from demo.server import running
from tests.harness.engine import Setup
from tests.tools.conftest import tool  # noqa: F401  (a fixture)

SCRIPT = """#!/bin/sh
export OMP_PROC_BIND=false
export VLLM_ASCEND_ENABLE_DENSE_OPTIMIZE=1
vllm serve TARGET \\
  --dtype float32 --max-num-seqs 4 --max-model-len 128 --kv-cache-memory-bytes 67108864 \\
  --additional-config '{"refresh": true}' \\
  --compilation-config '{"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [4]}' \\
  --speculative-config '{"method": "eagle3", "model": "DRAFT", "num_speculative_tokens": 3,
                         "enforce_eager": true}' \\
  --additional-config '{"ascend_spec": {"enabled": true}}'
"""


def followed(advice, script):
    if unread := re.search(r"does not read (\w+): remove it", advice):
        return re.sub(rf"export {unread[1]}=.*\n", "", script)
    if merged := re.search(r"in place of them all: (\S+) (.*)", advice):
        rest = re.sub(rf" \\\n +{merged[1]} '[^']*'", "", script)
        return f"{rest.rstrip()} {merged[1]} {merged[2]}"
    if size := re.search(r"Add the capture size (\d+)", advice):
        return script.replace("[4]", f"[4, {size[1]}]")
    assert re.search(r'"enforce_eager" .* remove it', advice), advice
    return re.sub(r',\s*"enforce_eager": true', "", script)


@pytest.mark.emulated
def test_the_mended_script_replays_draft_graphs(tool, tiny_pair, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    target, draft = map(str, tiny_pair(Setup()))
    script = SCRIPT.replace("TARGET", shlex.quote(target)).replace("DRAFT", draft)

    def warnings():
        code, report = tool("check", script, "--json")
        assert code == 0, report
        return [each["message"] for each in report["findings"] if each["level"] == "warning"]

    advice = warnings()
    assert len(advice) == 4, advice
    for each in advice:
        script = followed(each, script)
    assert warnings() == []
    with running(split_off([script])[1].words, tmp_path / "log") as server:
        ask = server.client.completions.create
        ask(model=target, prompt=["One"] * 4, max_tokens=16, extra_body={"ignore_eos": True})
        page = server.scrape()
        by_mode = page.by("mode", "ascend_spec_draft_steps_total")
        assert by_mode["graph"] > by_mode["eager"]
