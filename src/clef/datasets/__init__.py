"""Prepared datasets: shards, splits and manifests."""
