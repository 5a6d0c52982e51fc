"""vLLM's entry points. They run in every vLLM process, whether or not the plugin is switched on."""

import functools

from ascend_spec.hosts.common import switch


@functools.cache
def register() -> None:
    switch.install()


def register_early() -> None:
    """vLLM calls this as it looks for a platform, before it loads other plugins. We offer none."""
    switch.admit_our_key()
