"""DeepSeek with its MTP layer, through `vllm serve` under --like-hardware."""

import json

import pytest

from demo.server import POSITIONS, PROMPTS, serve
from tests.contract.rows.latent import DEEPSEEK
from tests.contract.rows.sparse import GLM, Sparse
from tests.hardware_path.test_serve import (
    DECODE_ONLY,
    PLAIN_TEMPLATE,
    assert_drafts_as_the_reference,
    flags,
    witnessed,
)
from tests.harness.engine import Setup

pytestmark = [pytest.mark.emulated, pytest.mark.slow, pytest.mark.usefixtures("like_hardware")]


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("setup", [Setup(**DEEPSEEK, pcp=2), Sparse(**GLM)], ids=["pcp", "sparse"])
def test_it_streams_as_the_reference(tmp_path, tiny_pair, setup):
    model, _ = tiny_pair(setup)
    speculation = json.dumps({"method": "mtp", "num_speculative_tokens": POSITIONS})
    options = [*flags(DECODE_ONLY, setup.pcp), "--chat-template", PLAIN_TEMPLATE]
    options += ["--speculative-config", speculation, "--max-model-len", str(setup.max_len)]
    with serve(tmp_path / "log", options, str(model), positions=0) as server:
        assert_drafts_as_the_reference(server, setup.reference(model, model), PROMPTS[:2])
        workers = witnessed(server)
    print(workers)
    assert len(workers) == setup.pcp
    for worker in workers:
        assert worker["npugraph_ex"]["backbone"] > 0
        assert worker["npugraph_ex"]["eagle_head"] > 0
