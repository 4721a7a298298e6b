"""Plots and the HTML page: frames in, charts out."""
