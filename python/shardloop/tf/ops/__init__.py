"""The functions that add ops."""
