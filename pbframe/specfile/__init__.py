"""Spec files: their schema, running them, and provenance."""
