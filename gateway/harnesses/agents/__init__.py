"""One module for each agent, which defines its `HARNESS`."""
