"""GLM-4's MTP layer is laid out as DeepSeek's."""

from ascend_spec.reference.deepseek_mtp import DenseDeepseekMtp

REFERENCE = DenseDeepseekMtp
