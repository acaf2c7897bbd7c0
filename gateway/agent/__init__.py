"""The built-in agent. It reaches models only through the attempt loop."""
