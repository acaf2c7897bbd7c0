"""The HTTP face of the gateway, on Sanic."""
