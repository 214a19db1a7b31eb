"""The other tools and models that Clef is compared with."""
