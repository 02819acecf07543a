"""Sensor sources, and the sampler that reads them."""
