"""One file for each test, behind the protocol in `protocol` and listed in `registry`."""
