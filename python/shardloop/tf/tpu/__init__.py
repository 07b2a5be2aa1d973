"""Replicated computations, and the queues between them and the host."""
