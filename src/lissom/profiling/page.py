"""A report as one HTML page."""

import html

from lissom.profiling.report import Report


def page(report: Report) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(report.table())}</pre>"
