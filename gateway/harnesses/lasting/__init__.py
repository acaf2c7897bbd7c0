"""Lasting set-ups: changes to agents' own settings files, and the way back."""
