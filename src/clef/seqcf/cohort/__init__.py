"""The study file, and the cohort: built from coded events, or read from a user's table."""
