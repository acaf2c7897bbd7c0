"""Opt-in checks against real clients, real models and real installs."""
