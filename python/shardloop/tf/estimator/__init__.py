"""Estimators. Their loops, plans and checks are in C++."""
