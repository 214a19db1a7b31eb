"""The mathematics, as plain `nn.Module`s. Shapes follow `clef.data.batches`; M is members."""
