"""The loop with its real parts: a home's config, its ledger, the network and the logs."""
