"""Sessions, and the system that they run on."""
