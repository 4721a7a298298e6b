"""The variances of a mixed model: their likelihood, its maximum, and their degrees of freedom."""
