"""Dense, unpaged drafts in plain torch: the oracles that the drafter is held to."""
