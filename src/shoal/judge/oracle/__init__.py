"""Bisection against a known good implementation, to find the parts that a candidate gets wrong."""
