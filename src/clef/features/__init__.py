"""What the model reads: scales, codes, histories and batches."""
