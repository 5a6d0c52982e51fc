"""A quantised mixture of experts through `vllm serve`, with the host's fusion passes on."""

import pytest

from demo.server import PROMPTS, serve
from tests.contract.rows.experts import QWEN
from tests.contract.rows.quantised import W4A8, Quantised
from tests.hardware_path.test_serve import (
    DECODE_ONLY,
    PLAIN_TEMPLATE,
    flags,
    stream_chat,
    witnessed,
)
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import Request, Run

pytestmark = [pytest.mark.slow, pytest.mark.emulated, pytest.mark.usefixtures("like_hardware")]


def test_a_rotated_four_bit_target_streams_from_the_draft_graph(tmp_path, tiny_pair):
    setup = Quantised(**QWEN, **W4A8, rotated=True)
    target, draft = tiny_pair(setup)
    options = [*flags(DECODE_ONLY, 1), "--dtype", "bfloat16", "--max-model-len", str(setup.max_len)]
    with serve(
        tmp_path / "log", [*options, "--chat-template", PLAIN_TEMPLATE], str(target), draft
    ) as server:
        chats = [stream_chat(server, prompt) for prompt in PROMPTS[:2]]
        assert server.acceptance().length > 1.5  # a draft that reads rotated tokens gets about 1
        assert server.draft_steps("graph") > server.draft_steps("eager")
        (worker,) = witnessed(server)
    print(worker)
    assert worker["npugraph_ex"]["backbone"]
    requests, outputs = [Request(prompt) for prompt, _ in chats], [output for _, output in chats]
    run = Run(requests, outputs, [], [], [], [], [])
    assert_output_is_the_targets(run, setup.reference(target, draft), setup.dtype)
