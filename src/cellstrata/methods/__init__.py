"""A folder per method: its network, and the decoder of its outputs."""
