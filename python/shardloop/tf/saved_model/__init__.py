"""Graphs and models as files. Reading and writing them is C++."""
