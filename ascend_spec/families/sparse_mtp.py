"""The MTP layer of DeepSeek-V3.2 and GLM-5. It is DeepSeek-V3's, with an indexer of its own."""

from ascend_spec.families._mtp import Mtp


class SparseMtp(Mtp):
    architectures = ("DeepseekV32ForCausalLM", "GlmMoeDsaForCausalLM")


FAMILY = SparseMtp
