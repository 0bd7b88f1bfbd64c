"""`python -m uqbench`."""

from uqbench.cli import app

app(prog_name="uqbench")
