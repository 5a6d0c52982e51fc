"""A prefill node hands DeepSeek's KV, the MTP layer's included, to a decode node through the
host's own connectors. The drafts that follow are exact only if all of it came along."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from vllm.utils.network_utils import get_open_port

from tests.contract.rows.latent import NO_EXPERTS
from tests.harness.engine import BLOCK, Request, Setup
from tests.harness.hand_over import first_rows
from tests.harness.probe_v1 import Probe
from tests.harness.workloads import prompt

pytestmark = pytest.mark.emulated

SPARSE = {"method": "mtp", "family": "deepseek_v32", "variant": "glm"}  # three caches a layer

# The last takes two chunks on the prefill node. Prompts of up to K + 1 tokens run as decodes there.
PROMPTS = [prompt(length) for length in (1, 4, 9, BLOCK, BLOCK + 2)]


@dataclass(frozen=True)
class Node(Setup):
    connector: str = "MooncakeConnector"
    max_len = 3 * BLOCK  # the same model for both nodes, however many ranks they have

    def arguments(self, target, draft):
        own = {"worker_extension_cls": f"{__name__}.Patient", "num_gpu_blocks_override": 16}
        return super().arguments(target, draft) | own | {"max_num_batched_tokens": BLOCK}

    def _transfer(self, target):
        sizes = {"tp_size": 1, "dp_size": 1}
        return {
            "kv_connector": self.connector,
            "kv_connector_module_path": "tests.harness.mooncake",
            "kv_role": f"kv_{self.role}",
            "kv_port": get_open_port(),
            "kv_connector_extra_config": {"prefill": sizes, "decode": sizes},
        }


class Patient(Probe):
    def pause(self):
        """So that waiting for the other node does not use up the run's steps."""
        time.sleep(0.05)


class Remote(Request):
    unconstrained_greedy = True


def _prefill(name, tokens, transfer):
    """On the prefill node. Returns what a proxy would pass on to the decode node."""
    from vllm.sampling_params import SamplingParams

    from ascend_spec.observe.session import engine

    params = SamplingParams(max_tokens=1, temperature=0, ignore_eos=True)
    params.extra_args = {"kv_transfer_params": transfer}
    engine.add_request(name, {"prompt_token_ids": tokens}, params)
    while not (outputs := engine.step()):
        pass
    _ = engine.step()  # async scheduling leaves a step in flight
    return outputs[0].kv_transfer_params


@contextmanager
def nodes(open_bench, connector, model=NO_EXPERTS, **prefill_node):
    decode_node = Node(**model, role="consumer", connector=connector)
    with (
        open_bench(replace(decode_node, role="producer", **prefill_node)) as prefill,
        open_bench(decode_node) as decode,
    ):
        yield prefill.engine, decode


def assert_takes_over(decode, transfers):
    sampling = [{"extra_args": {"kv_transfer_params": own}} for own in transfers]
    requests = [Remote(PROMPTS[i], 10, 2 * i, own) for i, own in enumerate(sampling)]
    run = decode.run_exactly(requests, between_steps="pause")
    # The last token runs again, padded to replay the graph. Alone, it is a prompt like any other.
    for step, row in first_rows(run)[1:]:
        assert step["scheduled"][row] == decode.setup.k + 1
        assert (step["sampled"][row] >= 0).sum() == 1
        assert step["replayed"] or len(step["requests"]) > 4


@pytest.mark.parametrize(
    "prefill_node",
    [
        {"mode": "NONE"},
        pytest.param({"mode": "NONE", "pcp": 2, "interleave": BLOCK}, marks=pytest.mark.slow),
        pytest.param({"mode": "NONE", "model": SPARSE}, marks=pytest.mark.slow),
    ],
    ids=["one_rank", "pcp", "sparse"],
)
def test_a_decode_node_pulls_the_prompt(open_bench, prefill_node):
    with nodes(open_bench, "MooncakeConnector", **prefill_node) as (prefill, decode):
        asked = {"do_remote_decode": True}
        handed = [prefill.submit(_prefill, str(i), own, asked) for i, own in enumerate(PROMPTS)]
        assert_takes_over(decode, handed)


@contextmanager
def proxy_to(prefill):
    """The decode node tells the proxy its blocks, and the proxy then starts the prefill."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            transfer = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name = transfer["request_id"]
            prefill.submit(_prefill, name, PROMPTS[int(name)], transfer)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_prefill_node_pushes_each_layer(open_bench):
    """The draft's layer is the last, and ends the transfer. A replayed graph would not send it."""
    with (
        nodes(open_bench, "MooncakeLayerwiseConnector", mode="FULL_AND_PIECEWISE") as (
            prefill,
            own,
        ),
        proxy_to(prefill) as url,
    ):
        assert_takes_over(own, [{"do_remote_prefill": True, "metaserver": url} for _ in PROMPTS])
