"""Raw text as token ids on disk, and the examples that are cut from it."""
