"""Samples and small tables, shipped as `stylebert.resources`."""
