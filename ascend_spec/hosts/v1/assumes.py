"""What this adapter assumes of a card, by the names of tools/doctor/assumptions.py."""

NAMES = (
    *("kernels", "graph_updates", "padding_slots", "causal_rows"),
    *("sliding_window", "one_row_masks", "empty_shards"),
)
