"""Tables, shards, splits and batches."""
