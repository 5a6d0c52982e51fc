"""`ascend-spec check` on a `vllm serve` line gives the verdict of that launch."""

import json
import shlex

import pytest
from transformers import AutoConfig

from ascend_spec.checkpoint.target import Target
from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.bench.serving import Serving
from ascend_spec.tools.check.line import Line, split_off
from ascend_spec.tools.json_flags import ADDITIONAL, JsonFlag
from tests.harness.engine import run_in_child
from tests.tools.drafts import load, save

pytestmark = pytest.mark.xdist_group("tools")

ON = ("--additional-config", '{"ascend_spec": {"enabled": true}}')


@pytest.fixture
def check(tool, pair):
    def run(*flags, before=(), target=pair[0], draft=pair[1], **speculation):
        config = {"method": "eagle3", "model": str(draft), "num_speculative_tokens": 3}
        line = ["vllm", "serve", target, "--speculative-config", json.dumps(config | speculation)]
        code, report = tool("check", *before, *line, *flags, "--json")
        if code == 2:
            return code, report
        return code, "\n".join(f"{f['level']}: {f['message']}" for f in report["findings"])

    return run


@pytest.mark.parametrize(
    "typed",
    [
        """--json A=1 B='x y' vllm serve m --max-model-len 4k""",
        """-- env A=1 B='x y' nohup /venv/bin/vllm serve m --max-model-len 4k --json""",
        """--json "A=1 B='x y' vllm serve m \\\\\n  --max-model-len 4k" """,
    ],
)
def test_a_line_however_it_is_pasted(typed):
    line = Line({"A": "1", "B": "x y"}, ["m", "--max-model-len", "4k"])
    assert split_off(["check", *shlex.split(typed)]) == (["check", "--json"], line)


SCRIPT = r"""#!/bin/bash
# Don't `vllm serve` twice
nic=$(ip route | awk '{print $5}'); size=4
export A=1 B="x y" HCCL_IF=$nic LD_PRELOAD=/evil.so:$LD_PRELOAD GONE=1
unset GONE
flags="-tp ${size} --seed ${SEED:-7}"
touch ran && C=$size taskset -c 0-7 SERVER m $flags \
  --served-model-name 'a#$size' --hf-overrides "{\"n\": $size}" > log 2>&1 &
wait
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "server",
    [
        "vllm serve",
        "python3 -u -m vllm.entrypoints.cli.main serve",
        "python -m vllm.entrypoints.openai.api_server",
    ],
)
def test_a_script_is_read_and_not_run(tmp_path, monkeypatch, server, newline):
    monkeypatch.chdir(tmp_path)
    words = ["m", "-tp", "4", "--seed", "7", "--served-model-name", "a#$size"]
    line = Line({"A": "1", "B": "x y", "C": "4"}, [*words, "--hf-overrides", '{"n": 4}'])
    script = SCRIPT.replace("SERVER", server).replace("\n", newline)
    assert split_off(["check", script]) == (["check"], line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("vllm serve m --port $1", r"would give \$1"),
        ("ip=`hostname -I`\nvllm serve m --host $ip", "would give `hostname -I`"),
        ("vllm serve a &\nvllm serve b", "starts 2 servers"),
        ("vllm serve 'm", "cannot be split"),
    ],
)
def test_a_script_that_cannot_be_read_says_why(script, message):
    with pytest.raises(CouldNotRun, match=message):
        split_off(["check", script])


def test_it_names_all_that_the_host_lacks_and_still_gives_our_verdict(check):
    before = ["VLLM_ASCEND_NO_SUCH=1", "VLLM_ASCEND_ENABLE_NZ=1"]
    lacking = {"gone": 1, "gone_too": 2, "num_speculative_tokens": 16}
    code, text = check(*ON, "--old-flag", "x", before=before, **lacking)
    assert (code, text.count("vLLM refuses it"), "ENABLE_NZ" in text) == (1, 3, False), text
    for cause in ("read VLLM_ASCEND_NO_SUCH", "--old-flag x", "gone.", "gone_too.", "more than 15"):
        assert cause in text


def test_an_ordinary_model_is_no_draft(tool, pair):
    code, text = tool("check", "--model", pair[0], "--draft", pair[0])
    assert (code, 'use "method": "draft_model"' in text) == (1, True)


def test_a_context_far_past_the_drafts_may_want_a_window(check):
    code, text = check(*ON, "--max-model-len", 512, before=["VLLM_ALLOW_LONG_MAX_MODEL_LEN=1"])
    assert (code, '"draft_window": 128 may help' in text) == (0, True), text


def test_a_launch_that_we_serve(check):
    flags = ("--port", 8123, "-dp", 2, "--served-model-name", "prod", "--max-model-len", 256)
    code, text = check(*flags)
    assert code == 0
    assert "warning: This line leaves the plugin off" in text
    assert "handled: The rotary table has 128 positions, and the context 256" in text


@pytest.mark.emulated
def test_what_only_this_machine_lacks_is_a_warning(check):
    """Half of the host's documented launches name Mooncake."""
    transfer = {"kv_connector": "MooncakeConnectorV1", "kv_role": "kv_producer"}
    additional = {"ascend_spec": {"enabled": True}, "enable_cpu_binding": True}
    flags = {"--kv-transfer-config": transfer, "--additional-config": additional}
    code, text = check(*(f"{flag}={json.dumps(value)}" for flag, value in flags.items()))
    assert (code, text.count("warning: ")) == (0, 2), text
    assert "mooncake is not installed here" in text
    assert "enable_cpu_binding needs a card" in text


def test_every_cause_at_once(check, pair, tmp_path):
    config, weights = load(pair[1])
    del weights["d2t"]
    broken = save(tmp_path / "draft", config, weights)
    code, text = check(*ON, "--kv-cache-dtype", "fp8", draft=broken, num_speculative_tokens=16)
    assert (code, text.count("fatal: ")) == (1, 3), text
    for cause in ("not support --kv-cache-dtype fp8", "not support more than 15", "d2t is"):
        assert cause in text


@pytest.mark.parametrize(
    ("flags", "speculation", "code", "message"),
    [
        (["--kv-cache-dtype", "fp8", *ON], {}, 1, "--kv-cache-dtype fp8"),
        (["-tp", 3, *ON], {}, 1, "vLLM refuses it: Total number of attention heads"),
        (["--additional-config", '{"ascend_spec": {"enabeld": true}}'], {}, 1, "no option"),
        (["--no-such-flag"], {}, 1, "it does not take --no-such-flag"),
    ],
)
def test_a_refusal_from_each_stage(check, flags, speculation, code, message):
    found = check(*flags, **speculation)
    assert (found[0], message in found[1]) == (code, True), found


def test_a_pair_with_flags_is_a_launch(tool, pair):
    code, text = tool("check", "--model", pair[0], "--draft", pair[1], "-k", 16, "-tp", 2)
    assert (code, "more than 15 drafts a step" in text, "plugin off" in text) == (1, True, False)


def test_it_says_who_drafts_and_sees_the_lines_variables(tool, pair):
    speculation = {"method": "eagle3", "model": str(pair[1]), "num_speculative_tokens": 3}
    line = ["vllm", "serve", pair[0], "--speculative-config", json.dumps(speculation), *ON]
    assert (
        "Drafting with ascend-spec, 3 positions. This combination is tested."
        in tool("check", *line)[1]
    )
    code, report = tool("check", "ENPU_ENABLE=true", *line, "--json")
    found = [report[key] for key in ("drafter", "drafter_limits", "tested")]
    assert (code, found) == (0, ["host", ["ENPU_ENABLE=true"], False])


def test_it_says_what_a_line_loses(check):
    first = ("--additional-config", '{"refresh": true}')
    sizes = ("--max-num-seqs", 8, "--cudagraph-capture-sizes", 4, 16)
    code, text = check(*first, *ON, *sizes, enforce_eager=True)
    assert (code, text.count("warning: ")) == (0, 3), text
    assert """--additional-config '{"refresh": true, "ascend_spec": {"enabled": true}}'""" in text
    assert "leaves the draft no graph" in text
    assert "holds 4 requests, and a batch may have 8. Add the capture size 32" in text


def test_a_list_of_plugins_must_have_ours(check):
    code, text = check(*ON, before=["VLLM_PLUGINS=ascend"])
    assert (code, "add ascend_spec to it" in text) == (1, True)


def _as_vllm_reads(words):
    from ascend_spec.observe.arguments import serve_arguments

    return serve_arguments(["m", *words])[0].additional_config


def test_json_flags_are_read_as_vllm_reads_them():
    words = ["--additional-config.a.b", "1", '--additional_config={"a": {"c": "x.y"}}', "-tp", "2"]
    words += ["--additional-config.d=x", "--additional-config.e+", "p,q"]
    flag = JsonFlag.find(ADDITIONAL, words)
    assert flag.objects[-1] == run_in_child(_as_vllm_reads, words)
    assert flag.meant == {"a": {"b": 1, "c": "x.y"}, "d": "x", "e": ["p", "q"]}
    assert flag.other_words == ["-tp", "2"]


def test_the_line_that_bench_recommends_is_served_and_keeps_the_users_settings(tool, pair):
    given = ["--compilation-config.cudagraph_mode", "FULL_DECODE_ONLY", "--max-num-seqs", "4"]
    given += ["--additional-config", '{"ascend_spec": {"lookup": true}}']
    flags = Serving(str(pair[0]), str(pair[1]), "eagle3", given).flags_for(2, 2, {1, 4})
    code, text = tool("check", "vllm", "serve", pair[0], *flags)
    assert (code, "warning" in text) == (0, False), text
    assert "Drafting with ascend-spec, 2 positions" in text
    assert '{"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [3, 6, 12]}' in flags
    assert '{"ascend_spec": {"lookup": true, "enabled": true}}' in flags


@pytest.mark.slow
def test_a_target_with_no_states_for_eagle3(check, pair, tmp_path):
    config = load(pair[0])[0] | {"architectures": ["GraniteForCausalLM"], "model_type": "granite"}
    code, text = check(*ON, target=save(tmp_path / "target", config, {}))
    assert (code, "does not give the layers' states that EAGLE3 needs" in text) == (1, True)


def as_the_launch_sees(folder):
    from types import SimpleNamespace

    from vllm.config import ModelConfig

    from ascend_spec.hosts.common import pair

    return pair._target(SimpleNamespace(model_config=ModelConfig(str(folder))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "architecture"),
    [
        ("gpt_oss", "GptOssForCausalLM"),
        ("deepseek_v3", "DeepseekV3ForCausalLM"),
        ("glm4_moe", "Glm4MoeForCausalLM"),
        ("glm_moe_dsa", "GlmMoeDsaForCausalLM"),
        ("minimax_m2", "MiniMaxM2ForCausalLM"),
        ("qwen3_next", "Qwen3NextForCausalLM"),
        ("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
        ("qwen3_vl", "Qwen3VLForConditionalGeneration"),
    ],
)
def test_a_target_reads_alike_with_vllm_and_without(tmp_path, model_type, architecture):
    AutoConfig.for_model(model_type, architectures=[architecture]).save_pretrained(tmp_path)
    assert Target.read(tmp_path, None) == run_in_child(as_the_launch_sees, tmp_path)
