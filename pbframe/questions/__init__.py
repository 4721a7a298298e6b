"""What else does the fit say? Coefficients and predictions."""
