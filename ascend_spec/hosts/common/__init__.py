"""What every host shares. Only this package knows which adapter serves which version."""
