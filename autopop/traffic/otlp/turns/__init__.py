"""Builds the turns of one trace from its spans, with no database. Start at `turn_builder`."""
