"""The one rule for cells and rows that can't be used: a few are dropped, and many are an error."""

# Slips of typing touch a few rows in a hundred. More suggest that the column is misunderstood.
_SHARE = 0.05
# In a short table even one row is over that share.
_SHORT_TABLE_COUNT, _SHORT_TABLE_SHARE = 5, 0.2


def are_few(unusable: int, total: int) -> bool:
    """Up to 5% of the total, or up to 5 if that is no more than a fifth of it."""
    return unusable <= max(_SHARE * total, min(_SHORT_TABLE_COUNT, _SHORT_TABLE_SHARE * total))
