"""Checks and times programs that are compiled for ranges of sizes."""
