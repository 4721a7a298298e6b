"""Charts, each from plain frames."""
