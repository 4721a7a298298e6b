"""The design spec, the steps for one stratum, the fit and its diagnostics."""
