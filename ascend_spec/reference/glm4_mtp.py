"""GLM-4's MTP layer is laid out as DeepSeek's, and feeds back its state from before the norm."""

from ascend_spec.reference.deepseek_mtp import DenseDeepseekMtp


class DenseGlm4Mtp(DenseDeepseekMtp):
    feeds_back_normed = False


REFERENCE = DenseGlm4Mtp
