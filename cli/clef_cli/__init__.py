"""The `clef` command. Handlers import the library when they run, so `--help` stays quick."""
