"""`tallygate.toml`, `.env` and the environment, checked and resolved into one `Config`."""
