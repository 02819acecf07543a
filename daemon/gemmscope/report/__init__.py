"""A summary in, text out."""
