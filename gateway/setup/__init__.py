"""Getting started: what is at hand, a first config, and whether it works. No terminal in here."""
