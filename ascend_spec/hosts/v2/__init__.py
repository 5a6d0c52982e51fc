"""vllm-ascend 0.35, model runner V2: the core in a speculator's place, and a layer after any."""
