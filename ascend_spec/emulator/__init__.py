"""An emulated Ascend NPU, on which the unmodified vLLM and vllm-ascend run.

`launcher` is the way in. The other modules load in the launched process, as its `torch_npu`.
"""
