"""Reads files as typed columns, and writes tables to files."""
