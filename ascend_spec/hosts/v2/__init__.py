"""vllm-ascend 0.35, model runner V2. The host's own speculator runs the loop, and we add to it."""
