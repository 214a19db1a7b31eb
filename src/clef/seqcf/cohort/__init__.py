"""A study, and its cohort built from coded events."""
