"""Users' files as clean frames: formats, spellings, columns and units."""
