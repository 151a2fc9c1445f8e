"""Synthetic exports. The columns are those of real exports; every row is made up."""

from xml.sax.saxutils import escape, quoteattr

COLUMNS = {
    "os-signpost": "time thread process event-type scope identifier name format-string backtrace "
    "subsystem category message",
    "coreml-os-signpost": "start duration full-layout-id event-label model-name "
    "model-specific-track-model-name fully-qualified-model parent-model-name model-level "
    "event-type color graph-event-label",
    "ane-hw-intervals-internal": "start duration channel-name event-depth event-label state color",
}
_NESTED = {"thread": "tid", "process": "pid", "message": "string"}


def export(schema, *tables):
    """One node for each list of rows. As in xctrace's, only the first has the schema."""
    columns = COLUMNS[schema].split()
    ids = {}

    def cell(column, value):
        if value is None:
            return "<sentinel/>"
        if (column, value) in ids:
            return f'<{column} ref="{ids[column, value]}"/>'
        ids[column, value] = len(ids) + 1
        body = escape(str(value))
        if inner := _NESTED.get(column):
            body = f"<{inner}>{body}</{inner}>"
        return f'<{column} id="{len(ids)}" fmt={quoteattr(str(value))}>{body}</{column}>'

    def row(values):
        cells = (cell(column, values.get(column.replace("-", "_"))) for column in columns)
        return f"<row>{''.join(cells)}</row>\n"

    declared = "".join(f"<col><mnemonic>{column}</mnemonic></col>" for column in columns)
    heads = [f'<schema name="{schema}">{declared}</schema>', *[""] * (len(tables) - 1)]
    nodes = (
        f"<node>{head}{''.join(map(row, rows))}</node>"
        for head, rows in zip(heads, tables, strict=True)
    )
    return f'<?xml version="1.0"?>\n<trace-query-result>\n{"".join(nodes)}</trace-query-result>\n'


def signpost(kind, time, identifier, message=None, **changes):
    fixed = {"thread": 7, "process": 42, "scope": "Process", "category": "PointsOfInterest"}
    row = {"time": time, "event_type": kind, "identifier": identifier, "message": message}
    return {**fixed, "subsystem": "anescope", "name": "span", **row, **changes}
