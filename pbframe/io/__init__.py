"""One file for each format, each yielding metadata and blocks of counts."""
