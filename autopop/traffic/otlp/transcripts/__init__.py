"""Puts traces' turns into their sessions: `ordering`, `stitching`, `plan_changes`, then `apply_changes`."""
