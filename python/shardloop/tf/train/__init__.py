"""Optimisers, schedules, hooks and monitored sessions."""
