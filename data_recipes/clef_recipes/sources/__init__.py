"""One recipe for each source of real data."""
