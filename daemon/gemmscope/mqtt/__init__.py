"""The connection to a broker, and what is sent over it."""
