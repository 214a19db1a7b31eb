"""Everything that knows what a gene is."""
