"""Feeds: ranked lists made from a candidate model and a Ranker."""
