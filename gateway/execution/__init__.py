"""The one loop that runs attempts and continues a prefix."""
