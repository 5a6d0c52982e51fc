"""A request that asks for its own acceptance counts measures the draft model, as `accept` does.

So its counts must not depend on the load, or on a default: every step of it verifies K drafts, and
they are the model's unless the launch has asked for the lookup by name.
"""

from vllm import SamplingParams

KEY = "ascend_spec_steps"  # in `vllm_xargs`


def is_measured(params: SamplingParams | None) -> bool:
    return bool(params and params.extra_args and params.extra_args.get(KEY))
