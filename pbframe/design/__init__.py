"""Formulas, model matrices, estimability and contrasts. Nothing here sees counts."""
