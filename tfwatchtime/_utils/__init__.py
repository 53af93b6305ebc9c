"""Utilities that all packages share. None of them imports TensorFlow."""
