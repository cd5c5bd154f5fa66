"""`python -m tracer.demo FOLDER` records the sample traces again."""

import tempfile
from pathlib import Path

import click
from xxhash import xxh3_64_hexdigest

from tracer.api.database import Database
from tracer.demo.play import record_all
from tracer.formats import trace


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Database(Path(scratch) / "samples.db") as database:
        for run_id in record_all(database.path):
            run = database.load(run_id)
            run.id, run.source = xxh3_64_hexdigest(run.name.encode())[:12], "sample"
            path = folder / f"{run.name.removeprefix('demo-')}.trace.jsonl"
            path.write_bytes(b"".join(trace.write([run])))
            click.echo(path)


main()
