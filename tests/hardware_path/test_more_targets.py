"""Multimodal and sliding-window targets through `vllm serve`, under --like-hardware."""

import base64
import io

import pytest

from demo.server import POSITIONS, PROMPTS, serve
from tests.contract.rows.sliding import Sliding
from tests.hardware_path.test_serve import (
    DECODE_ONLY,
    DEFAULT_MODE,
    flags,
    stream_chat,
    witnessed,
)
from tests.harness.compare import TOLERANCE
from tests.harness.images import WithImages, image, pictures
from tests.hosts.test_serve import reference_accepted_counts
from tests.models.qwen3_vl import IMAGE

pytestmark = [pytest.mark.slow, pytest.mark.emulated, pytest.mark.usefixtures("like_hardware")]
LONGER = {"pcp": 2}  # the checkpoint of a context that holds the server's


def assert_drafts_as_the_reference(server, reference, chat):
    counts, acceptance = reference_accepted_counts(reference, *chat), server.acceptance()
    assert acceptance.steps == len(counts)
    assert acceptance.accepted == [sum(count > at for count in counts) for at in range(POSITIONS)]
    assert 0 < sum(counts) < POSITIONS * len(counts)
    assert server.draft_steps("graph") > server.draft_steps("eager")


def with_an_image():
    """The tokens of "!" and "%" are 0 and 4, from which the reference makes the same image."""
    file = io.BytesIO()
    pictures(image(4, 3, seed=0))[0].save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [
        {"type": "text", "text": "Look!%"},
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "What is it?"},
    ]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("family", "variant", "mode"),
    [
        ("qwen3_vl", "mrope", DECODE_ONLY),
        ("qwen3_omni", "", DEFAULT_MODE),
        ("kimi_k25", "", DECODE_ONLY),
    ],
)
def test_a_chat_about_an_image(tmp_path, tiny_pair, family, variant, mode):
    setup = WithImages(family=family, variant=variant, **LONGER)
    target, draft = tiny_pair(setup)
    options = flags(mode, ranks=1) + ["--trust-remote-code"] * setup.is_kimi
    with serve(tmp_path / "log", options, str(target), draft) as server:
        chat = stream_chat(server, with_an_image())
        assert chat[0].count(IMAGE) == 12
        assert_drafts_as_the_reference(server, setup.reference(target, draft), chat)
        if not setup.is_kimi:
            assert witnessed(server)[0]["triton"]["split_qkv_rmsnorm_mrope_kernel"] > 0


def complete(server, target):
    """Not a chat, since gpt-oss's need a vocabulary of their own."""
    own = {"return_token_ids": True, "ignore_eos": True}
    (answer,) = server.client.completions.create(
        model=str(target), prompt=PROMPTS[0], max_tokens=24, temperature=0, extra_body=own
    ).choices
    return answer.prompt_token_ids, answer.token_ids


@pytest.mark.timeout(1800)
def test_mistral(tmp_path, tiny_pair):
    setup = Sliding(**LONGER)
    target, draft = tiny_pair(setup)
    with serve(tmp_path / "log", flags(DEFAULT_MODE, ranks=1), str(target), draft) as server:
        chat = complete(server, target)
        assert_drafts_as_the_reference(server, setup.reference(target, draft), chat)


@pytest.mark.timeout(1800)
def test_gpt_oss_in_bfloat16(tmp_path, tiny_pair):
    """Its rotary table is float32 even then, which only the host's Triton kernel takes."""
    setup = Sliding(family="gpt_oss", dtype="bfloat16", **LONGER)
    target, draft = tiny_pair(setup)
    options = [*flags(DECODE_ONLY, ranks=1), "--dtype", setup.dtype]
    with serve(tmp_path / "log", options, str(target), draft) as server:
        prompt, output = complete(server, target)
        assert server.acceptance().length > 1.5
        assert server.draft_steps("graph") > server.draft_steps("eager")
    logits = setup.reference(target, draft).run_target(prompt + output[:-1])[0][len(prompt) - 1 :]
    leads = logits.amax(-1) - logits[range(len(output)), output]
    assert leads.max() <= TOLERANCE[setup.dtype]
