"""vLLM's entry point. It runs in every vLLM process, whether or not the plugin is switched on."""

import functools

from ascend_spec.hosts.common.switch import install


@functools.cache
def register() -> None:
    install()
