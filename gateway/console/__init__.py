"""The web console: server-rendered pages on the same queries as the commands."""
