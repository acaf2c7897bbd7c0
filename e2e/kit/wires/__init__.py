"""The provider's side of each protocol. A wire is a module with:

PATH                    a pattern for what follows the base URL
key(headers)            the API key that was sent
turns(body), tools(body)    the request's messages and the names of its tools
error(status, message)  an error's JSON
Writer(body, usage)     turns one reply's steps into server-sent events
"""

from e2e.kit.wires import anthropic, chat, gemini, responses

WIRES = {"anthropic": anthropic, "chat": chat, "responses": responses, "gemini": gemini}
