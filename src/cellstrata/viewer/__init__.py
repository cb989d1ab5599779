"""The local web page for looking at results and correcting them, and its server."""
