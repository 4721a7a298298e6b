"""The NB mixed model of single cells."""
