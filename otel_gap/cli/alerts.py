"""`otel-gap alerts`: write alert rules, from an export's findings or as defaults."""

from pathlib import Path
from typing import Annotated

import typer

from otel_gap.cli import options
from otel_gap.cli.output import progress_line, warn, write_result
from otel_gap.conventions import DEFAULT_MIN_GAP, Cause, Position
from otel_gap.errors import InputError
from otel_gap.sources.options import ReadOptions


def command(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE...]", help="An export to take thresholds from, as for analyze."),
    ] = None,
    output_format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="prometheus, operator or grafana.")
    ] = "prometheus",
    force: Annotated[bool, typer.Option("--force", help="Overwrite the files if they exist.")] = False,
    severity: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For every rule, instead of critical and warning.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An extra label on every alert.")
    ] = None,
    runbook_url: Annotated[
        str, typer.Option(metavar="URL", help="Where your copy of otel-gap's page on alerts is.")
    ] = "docs/alerts.md",
    translation: Annotated[
        str, typer.Option(metavar="STRATEGY", help="The translation_strategy on the metrics' way in.")
    ] = "UnderscoreEscapingWithSuffixes",
    service_label: Annotated[
        str, typer.Option(metavar="NAME", help="The label that holds the service, such as exported_job.")
    ] = "job",
    lag_metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add a rule on this consumer lag metric.")
    ] = None,
    offset_metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The committed offset that goes with --lag-metric.")
    ] = None,
    outbox: Annotated[bool, typer.Option("--outbox", help="Add the retry outbox's rules.")] = False,
    datasource: Annotated[
        str, typer.Option(metavar="UID", help="The Prometheus data source in Grafana.")
    ] = "prometheus",
    min_gap: options.MinGap = DEFAULT_MIN_GAP,
    service: options.Services = None,
    span: options.SpanNames = None,
    since: options.Since = None,
    until: options.Until = None,
    ignore: options.Ignore = None,
    input_format: options.InputFormat = None,
    column: options.Columns = None,
    time_unit: options.TimeUnit = None,
    header: options.Headers = None,
    limit: options.Limit = ReadOptions.limit,
    serve_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Link each alert to its finding on this page of serve.")
    ] = None,
    copy_label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A --label of serve to put on its service's alerts."),
    ] = None,
) -> None:
    """Write alert rules that fire on an export's findings, or sound defaults without one."""
    from otel_gap.alerts import write_alerts
    from otel_gap.api import analyze

    analysis = None
    if sources:
        with progress_line() as progress:
            analysis = analyze(
                sources,
                min_gap=min_gap,
                service=service,
                span=span,
                since=since,
                until=until,
                ignore=ignore,
                input_format=input_format,
                columns=options.parse_columns(column),
                time_unit=time_unit,
                headers=options.parse_headers(header),
                limit=limit,
                progress=progress,
            )
        warn(analysis.warnings)
        if unseen := [
            each
            for each in analysis._result.findings
            if each.recorded and each.position == Position.INSIDE and each.cause != Cause.KAFKA_WAIT
        ]:
            warn(
                [
                    f"{len(unseen)} finding(s) lie inside spans, where only a flight recording shows them. "
                    "otel-gap serve has no metric for those, so no rule will fire on them"
                ]
            )
    elif service or span or since or until or ignore:
        raise InputError(
            "--service, --span, --since, --until and --ignore choose from an export: give a SOURCE"
        )
    written = write_alerts(
        analysis,
        output,
        format=output_format,
        force=force,
        severity=severity,
        labels=dict(item.partition("=")[::2] for item in label or ()),
        runbook_url=runbook_url,
        translation=translation,
        service_label=service_label,
        lag_metric=lag_metric,
        offset_metric=offset_metric,
        outbox=outbox,
        datasource=datasource,
        serve_url=serve_url,
        copy_labels=copy_label or (),
    )
    write_result(f"{written}\n")
