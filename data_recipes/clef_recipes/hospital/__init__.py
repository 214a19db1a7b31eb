"""What the recipes of hospital databases share: reading tables, and naming labs and drugs."""
