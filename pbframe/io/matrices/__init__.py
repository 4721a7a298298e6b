"""Cell-level counts stored as a matrix: AnnData, MuData, loom and Cell Ranger's HDF5."""
