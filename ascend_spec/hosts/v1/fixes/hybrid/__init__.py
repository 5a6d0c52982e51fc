"""Faults in the recurrent states of a hybrid target."""
