"""Imported once by the fork server, so that each engine starts without paying for it again."""

import os

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the caller steps the engine itself

from vllm import LLM  # noqa: F401
from vllm.plugins import load_general_plugins

load_general_plugins()

import vllm_ascend.worker.worker  # noqa: E402, F401
