"""The host's own connectors hand Qwen3.5's keys and recurrent states to a decode node."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from queue import Queue
from types import SimpleNamespace

import pytest

from tests.contract.rows.hybrid import Hybrid
from tests.harness import engine
from tests.harness.engine import BLOCK
from tests.harness.hand_over import first_rows
from tests.harness.workloads import prompt
from tests.hosts import test_mooncake as mooncake

pytestmark = [pytest.mark.slow, pytest.mark.emulated]


@dataclass(frozen=True)
class HybridNode(mooncake.Node, Hybrid):
    method: str = "mtp"
    family: str = "qwen3_5"
    variant: str = "own_memory"
    mode: str = "NONE"

    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"num_gpu_blocks_override": 96}


@contextmanager
def nodes(open_bench, connector):
    """The prefill node's last draft key follows the token that it sampled, so prompts end in it."""
    setup = HybridNode(role="consumer", connector=connector)
    with open_bench(replace(setup, role="producer")) as prefill, open_bench(setup) as decode:
        stems = [prompt(length) for length in (1, 4, 8, BLOCK, BLOCK + 1)]
        ends = [int(decode.reference.run_target(stem)[0][-1].argmax()) for stem in stems]
        yield prefill.engine, decode, [[*stem, end] for stem, end in zip(stems, ends, strict=True)]


def assert_takes_over(decode, prompts, transfers):
    sampling = [{"extra_args": {"kv_transfer_params": own}} for own in transfers]
    requests = [mooncake.Remote(prompts[i], 8, 2 * i, own) for i, own in enumerate(sampling)]
    run = decode.run_exactly(requests, between_steps="pause")
    for step, row in first_rows(run):  # the last token alone runs again, with its padding
        assert (step["scheduled"][row], step["offered"][row]) == (
            decode.setup.k + 1,
            decode.setup.k,
        )


def test_a_decode_node_pulls_the_states(open_bench):
    with nodes(open_bench, "MooncakeConnector") as (prefill, decode, prompts):
        asked = {"do_remote_decode": True}
        handed = [
            prefill.submit(mooncake._prefill, str(i), p, asked) for i, p in enumerate(prompts)
        ]
        assert_takes_over(decode, prompts, handed)


def test_a_prefill_node_pushes_the_states(open_bench, monkeypatch):
    with nodes(open_bench, "MooncakeLayerwiseConnector") as (prefill, decode, prompts):
        monkeypatch.setattr(mooncake, "PROMPTS", prompts)
        with mooncake.proxy_to(prefill) as url:
            asked = [{"do_remote_prefill": True, "metaserver": url} for _ in prompts]
            assert_takes_over(decode, prompts, asked)


def test_without_our_fix_the_decode_node_offers_no_block_for_a_whole_one(open_bench):
    name, offers = "MooncakeLayerwiseConnector", Queue()
    setup = HybridNode(role="consumer", connector=name, without_fix="trimmed_blocks")
    prefill = SimpleNamespace(submit=lambda *call: offers.put(call[-1]))
    with open_bench(setup) as decode, mooncake.proxy_to(prefill) as url:
        decode.engine.submit(_ask_for_a_prompt, prompt(BLOCK + 1), url)
        assert [] in offers.get(timeout=60)["remote_block_ids"]


def _ask_for_a_prompt(tokens, url):
    from ascend_spec.observe import session

    transfer = {"kv_transfer_params": {"do_remote_prefill": True, "metaserver": url}}
    engine._add(session, "0", mooncake.Remote(tokens, sampling={"extra_args": transfer}))
    session.engine.step()
