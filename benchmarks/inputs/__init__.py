"""The data that the tasks run on, real and generated."""
