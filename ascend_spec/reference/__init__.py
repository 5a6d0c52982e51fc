"""Dense, unpaged EAGLE3 in plain torch: the oracle that the drafter is held to."""
