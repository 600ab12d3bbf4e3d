"""Exports, compiles, checks and times whole models beside PyTorch."""
