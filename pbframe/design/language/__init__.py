"""Formulas, contrasts and spec files as users write them: parsed, and never run."""
