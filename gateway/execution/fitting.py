"""What was measured of a model, joined with what the config says of it."""

from dataclasses import replace

from gateway.config.resolved import Model
from ledger.events import ModelMeasured


def fitted(model: Model, measured: ModelMeasured) -> Model:
    """The config wins, but for a context larger than the server's, which would be cut unseen."""
    context = min(filter(None, [model.context, measured.context]), default=None)
    quirks = model.quirks
    if quirks.tools is None and measured.tools is not None:
        quirks = quirks.model_copy(update={"tools": measured.tools})
    return replace(model, context=context, quirks=quirks)
