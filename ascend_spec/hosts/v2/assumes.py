"""What this adapter assumes of a card, by the names of tools/doctor/assumptions.py."""

NAMES = ("kernels", "graph_updates", "scattered_padding", "causal_rows")
