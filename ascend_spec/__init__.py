"""An EAGLE3 drafter for vLLM on Ascend NPUs."""
