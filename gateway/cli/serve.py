import click


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8484, show_default=True)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="A further name that clients reach this gateway by.",
)
def command(host: str, port: int, allowed_hosts: tuple[str, ...]) -> None:
    """Run the gateway."""
    from gateway.server.main import run_gateway

    run_gateway(host, port, allowed_hosts)
