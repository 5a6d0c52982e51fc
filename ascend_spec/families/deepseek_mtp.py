"""The MTP layer of DeepSeek-V3, and so of R1 and V3.1. It has MLA and experts."""

from ascend_spec.families._mtp import Mtp


class DeepseekMtp(Mtp):
    """vllm-ascend's model returns the state from before the head's norm, and the one after it."""

    architectures = ("DeepseekV3ForCausalLM", "DeepSeekMTPModel")


FAMILY = DeepseekMtp
