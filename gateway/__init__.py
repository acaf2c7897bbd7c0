"""The gateway: protocols, rules, the attempt loop, and the server and commands around them."""
