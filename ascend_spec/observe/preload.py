"""Imported once by the fork server, so that each engine starts without paying for it again."""

# ruff: noqa: E402
import gc
import os

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the caller steps the engine itself
gc.disable()

from vllm import LLM  # noqa: F401
from vllm.plugins import load_general_plugins

load_general_plugins()

import vllm_ascend.worker.worker  # noqa: F401

# The host collects garbage many times as it starts, and each pass would visit all of the above.
gc.freeze()
gc.enable()
