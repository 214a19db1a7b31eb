"""What a recipe needs to run its pipelines, and to count the rows that they drop."""

from clef.tables.summary import DROPPED, Pipeline, Summary, drop_unless, note

__all__ = ["DROPPED", "Pipeline", "Summary", "drop_unless", "note"]
