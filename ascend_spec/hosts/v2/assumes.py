"""What this adapter assumes of a card, by the names of tools/doctor/assumptions.py."""

NAMES = (
    "kernels",
    "sampling_kernel",
    "graph_updates",
    "scattered_padding",
    "causal_rows",
    "block_attention",
)
SAMPLES_BY_OUR_KERNEL = False  # by default
