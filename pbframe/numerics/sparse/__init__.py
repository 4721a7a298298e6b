"""Designs with several large factors, fixed or random, and the mixed model on them."""
