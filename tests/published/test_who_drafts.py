"""On both hosts: the plugin leaves to the host's loop what our drafter does not take."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import pytest

from demo.server import running
from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.sliding import EVERY_LAYER
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import RUNNER_V2, Request, Setup, run_in_child
from tests.harness.launching import assert_left_to_the_host, changed, create_config, decide
from tests.harness.workloads import prompt
from tests.tools.conftest import pair, tool  # noqa: F401  (fixtures)
from tests.tools.drafts import load, save

# ruff: noqa: F811

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_max": 3,
    "prompt_lookup_min": 1,
}
ON = {"ascend_spec": {"enabled": True}}


@dataclass(frozen=True)
class WithPromptEmbeddings(Setup):
    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"enable_prompt_embeds": True}


@pytest.fixture
def arguments(tiny_pair):
    return Setup().arguments(*tiny_pair(Setup()))


def test_our_drafter_says_whether_a_launch_is_tested(arguments):
    said = str(decide(arguments))
    assert said.startswith("Drafting with ascend-spec, 3 positions. This combination is tested.")
    transfer = Setup(role="producer")._transfer(Path(arguments["model"]))
    assert decide(arguments | {"kv_transfer_config": transfer}).is_tested


def test_every_limit_is_named(arguments):
    flags = dict.fromkeys(("enable_lora", "enable_prompt_embeds", "enable_sleep_mode"), True)
    flags |= {"compilation_config": {"cudagraph_mode": "FULL"}}
    causes = ("--enable-lora", "--enable-prompt-embeds", "--enable-sleep-mode", "=FULL")
    assert_left_to_the_host(changed(arguments, flags), *causes)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sliding_window": 16}, "a draft with sliding-window attention"),
        *[({"architectures": ["Eagle3Qwen3ForCausalLM"]}, "architecture")] * RUNNER_V2,
    ],
)
def test_a_draft_that_no_family_knows(pair, tmp_path, keys, cause):
    config, weights = load(pair[1])
    draft = save(tmp_path / "draft", config | keys, weights)
    assert_left_to_the_host(Setup().arguments(pair[0], draft) | {"max_model_len": 128}, cause)


def _decide_on(chip, arguments):
    from vllm import EngineArgs

    from ascend_spec.hosts.common import adapter, who_drafts

    config = EngineArgs(**arguments).create_engine_config()
    adapter.load("support").chip = lambda: chip  # the emulated NPU is an A2 or an A3
    return who_drafts.decide(config)


@pytest.mark.parametrize("chip", ["A5", "310P"])
def test_our_kernels_do_not_run_on_other_chips(arguments, chip):
    assert run_in_child(_decide_on, chip, arguments).limits == (f"the {chip} chip",)


@pytest.mark.parametrize("speculation", [None, NGRAM])
def test_an_option_that_needs_our_drafter_is_refused(arguments, speculation):
    options = {"enabled": True, "draft_window": 64, "audit": True, "wait_for_lengths": True}
    own = {"speculative_config": speculation, "additional_config": {"ascend_spec": options}}
    message = "option draft_window.*option audit.*option wait_for_lengths"
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, arguments | own | {"async_scheduling": None})


def test_more_drafts_than_the_hosts_attention_takes_are_refused(arguments):
    more = {"speculative_config": NGRAM | {"num_speculative_tokens": 16}, "async_scheduling": None}
    with pytest.raises(RuntimeError, match=r"(?s)UnsupportedSetup: .*more than 15 drafts"):
        run_in_child(create_config, arguments | more)


def two_prompts():
    return [Request(prompt(length), 12) for length in (9, 40)]


@pytest.mark.emulated
def test_the_hosts_loop_drafts_and_is_counted(open_bench):
    with open_bench(WithPromptEmbeddings()) as bench:
        assert bench.engine.call("drafter_class").startswith("AscendEagle")
        run = bench.generate(two_prompts())
        stats = bench.engine.call("ascend_spec_stats")
    assert_output_is_the_targets(run, bench.reference)
    assert any((step["sampled"] >= 0).sum(axis=1).max() > 1 for step in run.steps)
    assert stats["graph_replays"] > 0
    assert stats["graph_replays"] + stats["eager_steps"] == len(run.steps)


@pytest.mark.emulated
@pytest.mark.parametrize(
    "setup",
    [
        replace(EVERY_LAYER, k=0),  # the host alone would attend to one key too many
        pytest.param(Setup(k=0, pcp=2), marks=pytest.mark.slow),
        pytest.param(Hybrid(k=0), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_fixes_apply_with_no_speculation(open_bench, setup):
    with open_bench(setup) as bench:
        assert_output_is_the_targets(bench.generate(two_prompts()), bench.reference)
        assert "Nothing drafts" in bench.engine.log


@pytest.mark.emulated
def test_an_ngram_launch_is_served(pair, tmp_path):
    words = [str(pair[0]), "--dtype", "float32", "--max-model-len", "128", "--max-num-seqs", "2"]
    words += ["--speculative-config", json.dumps(NGRAM), "--additional-config", json.dumps(ON)]
    body = {"prompt": [5, 6] * 6, "max_tokens": 12, "temperature": 0, "return_token_ids": True}
    with running(words, tmp_path / "log") as server, httpx.Client(trust_env=False) as client:
        forced = body | {"allowed_token_ids": [5], "ignore_eos": True}
        answers = [
            client.post(f"{server.url}/v1/completions", json=each, timeout=120).json()
            for each in (body, forced)
        ]
        page = client.get(f"{server.url}/metrics").text
    free, repeated = (answer["choices"][0]["token_ids"] for answer in answers)
    logits, _ = Setup().reference(*pair).run_target(body["prompt"] + free[:-1])
    assert free == logits[len(body["prompt"]) - 1 :].argmax(-1).tolist()
    assert repeated == [5] * 12
    counts = dict(line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    assert sum(float(n) for name, n in counts.items() if "accepted_tokens_total" in name) >= 6
    assert sum(float(n) for name, n in counts.items() if "spec_draft_steps_total" in name) > 0
    assert 'drafter="host"' in page
    assert "does not take the method ngram" in (tmp_path / "log").read_text()


@pytest.mark.emulated
def test_compare_says_what_it_leaves_out_of_the_hosts_loop(tool, pair):
    size = ("--limit", 2, "--max-tokens", 8, "--max-num-seqs", 2, "--max-model-len", 128)
    flags = ("--model", pair[0], "--method", "ngram", "--dtype", "float32", "--enforce-eager")
    code, result = tool("compare", *flags, *size, "--against", "reference", "--json")
    assert (code, result["against"], result["equal_outputs"]) == (0, "plain", 2), result
    assert "the dense reference" in result["left_out"][0]


@pytest.mark.parametrize("key", ["sparse_attention_config", "index_topk_blocks", "compress_ratios"])
def test_a_target_with_another_sparse_attention_is_left_to_the_host_at_a_fixed_k(arguments, key):
    del arguments["additional_config"]["ascend_spec"]["adaptive"]
    decision = decide(arguments | {"hf_overrides": {key: None}})
    assert "sparse or compressed attention" in decision.limits[0]
    assert not decision.options["adaptive"]
