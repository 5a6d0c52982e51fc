"""Cases in which a decode node takes over a prompt that another engine has computed."""

from tests.harness.engine import Request
from tests.harness.workloads import prompt


def scripts_for(bench, requests):
    """Each prompt, and the tokens that the target will give next."""
    scripts = [list(request.prompt) for request in requests]
    for tokens in scripts:
        for _ in range(bench.setup.k + 1):
            tokens.append(int(bench.reference.run_target(tokens)[0][-1].argmax()))
    return scripts


def first_rows(run):
    """For each request, its first step that sampled, and its row there."""
    found = {}
    for step in run.steps:
        for row, name in enumerate(step["requests"]):
            if not step["mid_prompt"][row]:
                found.setdefault(int(name.split("-")[0]), (step, row))
    return [found[index] for index in range(len(run.requests))]


def assert_no_phantom_drafts(bench, requests, *poison_options):
    with bench.sabotaged("poison_stale_slots", scripts_for(bench, requests), *poison_options):
        run = bench.run_exactly(requests)
    for step, row in first_rows(run):
        assert (step["sampled"][row] >= 0).sum() == 1, "a phantom draft was accepted"
    return run


def handed_over(setup, load):
    """Around a block edge. The later ones join a batch that is decoding."""
    lengths = (9, setup.span - 1, setup.span, setup.span + 2)
    return [Request(prompt(n, load), 10, 2 * i, load=load) for i, n in enumerate(lengths)]


def local_prefix_hit(bench, plain=None):
    tokens = prompt(2 * bench.setup.span + 44)
    run = assert_no_phantom_drafts(bench, [Request(tokens, 4), Request(tokens, 4, arrives_at=12)])
    assert run.cached_tokens[1] == bench.setup.span


def end_as_the_prefill_node_would(bench, requests):
    """For a hybrid it leaves out the last token, and drafts from the one that it samples."""
    for request in requests:
        request.prompt[-1] = int(bench.reference.run_target(request.prompt[:-1])[0][-1].argmax())
