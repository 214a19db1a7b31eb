"""The mathematics, as plain `nn.Module`s. Shapes follow `clef.features.batches`; M is members."""
