"""Points coding agents at the gateway, for one run or for good."""
