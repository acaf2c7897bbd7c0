"""What the agent can do: read and change files, and run commands."""

from gateway.agent.tools.outcome import Outcome
from gateway.agent.tools.processes import Processes
from gateway.agent.tools.toolbox import Toolbox

__all__ = ["Outcome", "Processes", "Toolbox"]
