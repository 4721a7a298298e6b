"""Cell-level counts stored as a matrix: AnnData and Cell Ranger."""
