"""The fixes that both hosts need. hosts/common/fixing.py finds and applies them."""
