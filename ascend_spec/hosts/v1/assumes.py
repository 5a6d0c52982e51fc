"""What this adapter assumes of a card, by the names of tools/doctor/assumptions.py."""

NAMES = (
    *("kernels", "sampling_kernel", "graph_updates", "padding_slots", "causal_rows"),
    *("sliding_window", "one_row_masks", "empty_shards"),
)
SAMPLES_BY_OUR_KERNEL = True  # by default
