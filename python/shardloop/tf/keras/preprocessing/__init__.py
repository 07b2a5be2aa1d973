"""Turning texts into arrays."""
