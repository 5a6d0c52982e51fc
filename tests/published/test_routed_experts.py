"""`--enable-return-routed-experts` gives the target's experts, whatever the draft chose."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import pytest

from tests.contract.rows.experts import DEEPSEEK
from tests.contract.rows.hybrid import Hybrid
from tests.harness.engine import RUNNER_V2, Setup
from tests.harness.workloads import prompt

slow = pytest.mark.slow
only_on_0_23 = pytest.mark.skipif(RUNNER_V2, reason="the emulated NPU lacks its ops on 0.35")


@dataclass(frozen=True)
class WithRoutes(Setup):
    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"enable_return_routed_experts": True}


@dataclass(frozen=True)
class HybridWithRoutes(Hybrid, WithRoutes):
    pass


def _tokens_and_experts(ids):
    from vllm import SamplingParams

    from ascend_spec.observe import session

    params = SamplingParams(temperature=0, max_tokens=24, ignore_eos=True)
    session.engine.add_request("0", {"prompt_token_ids": ids}, params)
    while session.engine.has_unfinished_requests():
        for result in session.engine.step():
            answer = result.outputs[0]
    return ids + list(answer.token_ids), answer.routed_experts.tolist()


def of_transformers(reference, tokens):
    """For each layer with experts, those of each token."""
    chosen = {}

    def note(number):
        return lambda _, inputs: chosen.update({number: inputs[1].tolist()})

    with ExitStack() as hooks:
        for number, layer in enumerate(reference.target.model.layers):
            if hasattr(layer.mlp, "experts"):
                hooks.enter_context(layer.mlp.experts.register_forward_pre_hook(note(number)))
        reference.run_target(tokens)
    return chosen


def layers_that_differ(bench):
    tokens, experts = bench.engine.submit(_tokens_and_experts, prompt(20))
    expected = of_transformers(bench.reference, tokens[:-1])
    assert expected
    return [
        layer
        for layer, by_token in expected.items()
        if [set(own[layer]) for own in experts] != [set(own) for own in by_token]
    ]


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(HybridWithRoutes(mode="NONE"), marks=only_on_0_23),
        pytest.param(HybridWithRoutes(asynchronous=False), marks=[slow, only_on_0_23]),
        pytest.param(WithRoutes(**DEEPSEEK), marks=slow),
    ],
    ids=str,
)
def test_the_experts_are_the_targets(open_bench, setup):
    with open_bench(setup) as bench:
        assert layers_that_differ(bench) == []


@slow
@only_on_0_23
def test_the_first_layers_are_the_drafts_without_our_fix(open_bench):
    with open_bench(replace(HybridWithRoutes(mode="NONE"), without_fix="drafts_routes")) as bench:
        assert layers_that_differ(bench) == [0]
