"""The ways to talk to the agent."""
