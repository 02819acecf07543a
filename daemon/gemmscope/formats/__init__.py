"""Text in, records out, and back."""
