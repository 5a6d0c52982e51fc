"""What a user meets of the verifier: its limits at launch, and sampling through `vllm serve`."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from ascend_spec.reference.eagle3 import DenseEagle3
from demo.server import serve
from tests.hardware_path.conftest import like_hardware  # noqa: F401
from tests.harness.engine import Setup
from tests.harness.launching import assert_left_to_the_host
from tests.harness.workloads import prompt

PROCESSOR = "vllm.v1.sample.logits_processor:MinPLogitsProcessor"


def test_a_launch_that_it_cannot_honour_is_left_to_the_host(tiny_pair, tmp_path):
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[vllm.logits_processors]\nmine = {PROCESSOR}\n")
    arguments = Setup().arguments(*tiny_pair(Setup()))
    arguments |= {"logits_processors": [PROCESSOR], "use_fp64_gumbel": True}
    lossy = {"enable_block_verify": True, "enable_entropy_verify": True}
    arguments["additional_config"]["rejection_sampler_config"] = lossy
    causes = ["--logits-processors", "logits processor mine", "--use-fp64-gumbel", *lossy]
    assert_left_to_the_host(arguments, *causes, packages=[tmp_path])


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.usefixtures("like_hardware")
def test_sampling_through_the_server_on_the_hardwares_code_path(tiny_pair, tmp_path):
    target, draft = tiny_pair(Setup())
    flags = ["--dtype", "float32", "--max-model-len", "128", "--enforce-eager"]
    flags += ["--logprobs-mode", "processed_logprobs"]
    with serve(tmp_path / "log", flags, str(target), draft) as server:

        def post(route, **body):
            return httpx.post(server.url + route, json=body, trust_env=False, timeout=300)

        def complete(**sampling):
            body = {"prompt": prompt(5), "max_tokens": 8, "return_token_ids": True, **sampling}
            return post("/v1/completions", ignore_eos=True, **body)

        def answers(**sampling):
            choices = complete(**sampling).raise_for_status().json()["choices"]
            return [choice["token_ids"] for choice in choices]

        refused = complete(repetition_penalty=1e39)
        assert (refused.status_code, refused.json()["error"]["param"]) == (
            400,
            "repetition_penalty",
        )
        assert answers(logit_bias={"7": 100}) == [[7] * 8]
        assert answers(min_p=1.0) == answers(temperature=0)
        (only_choice,) = complete(top_k=1, logprobs=0).json()["choices"]
        assert only_choice["logprobs"]["token_logprobs"] == [0] * 8

        seeded = {"frequency_penalty": 0.5, "top_p": 0.9}
        alone = [answers(seed=seed, **seeded)[0] for seed in (5, 6)]
        with ThreadPoolExecutor() as pool:
            together = pool.submit(answers, seed=5, n=2, **seeded)
            scored = post("/generative_scoring", query=[1, 2], items=[[3]], label_token_ids=[9, 4])
        assert together.result() == alone != alone[::-1]
        logits, _ = DenseEagle3(target, draft).run_target([1, 2, 3])
        expected = logits[-1, [9, 4]].softmax(-1)[0].item()
        assert scored.json()["data"][0]["score"] == pytest.approx(expected, abs=1e-4)
