"""The files and folders that counting pipelines write: Cell Ranger, Parse, salmon, STAR and the like."""
