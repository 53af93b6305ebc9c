"""The only code that reads earlier stored formats. Format 1 is that of release 0.1.0, and format 2 that of 0.2.0.

Importing `rankers` registers every step with `_utils/upgrades.py`.
"""
