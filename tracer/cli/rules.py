import shutil
import sys
import textwrap

import click

from tracer.cli._options import json_option
from tracer.cli._output import print_json
from tracer.text import table


@click.command("rules")
@click.argument("name", required=False)
@json_option
def command(name: str | None, as_json: bool) -> None:
    """List the rules, or print the manual page of one.

    Select, ignore and tune them under [tool.tracer] in pyproject.toml.
    """
    from tracer.rules import Settings
    from tracer.rules.manual import page, summary
    from tracer.rules.registry import all_rules, rule_named

    if name and not as_json:
        return _print_markdown(page(rule_named(name)))
    settings = Settings.find()
    rules = [rule_named(name)] if name else list(all_rules().values())
    if as_json:
        return print_json(
            [
                {
                    "name": rule.name,
                    "severity": rule.severity,
                    "enabled": rule in settings.rules,
                    "summary": summary(rule),
                    "options": {**rule.defaults, **settings.options.get(rule.name, {})},
                }
                for rule in rules
            ]
        )
    rows = [(rule.name, rule.severity if rule in settings.rules else "off", summary(rule)) for rule in rules]
    indent = max(len(rule.name) for rule in rules) + len("  SEVERITY  ")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in table(("RULE", "SEVERITY", "FLAGS"), rows).splitlines():
        click.echo(textwrap.fill(line, max(width, indent + 20), subsequent_indent=" " * indent))
    return click.echo("`tracer rules NAME` prints a rule's manual page.", err=True)


def _print_markdown(text: str) -> None:
    if not sys.stdout.isatty():
        return click.echo(text, nl=False)
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console()
    return console.print(Markdown(text), width=min(console.width, 100))
