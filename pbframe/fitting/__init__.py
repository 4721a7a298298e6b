"""From counts to results. Start at `stratum_fit`, which reads like the methods page."""
