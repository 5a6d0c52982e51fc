"""vllm-ascend 0.23, model runner V1."""
