// The table of ops. Only the rows in view exist, so its length costs nothing.

const ROW_HEIGHT = 28;
const HEADER_HEIGHT = 42;
const ROWS_IN_VIEW = 15;
const SPARE_ROWS = 6;
const table = {
  element: byId("table"),
  columns: [],
  sorted: [],
  shown: [],
  rows: new Map(),
  order: null,
};

function columnsOfTable() {
  const { placementBasis, timeBasis } = state.view;
  const sign = ({ findings: [first] }) =>
    first &&
    tag(`span.sign.${first.severity}`, { title: first.title }, `${SIGNS[first.severity]} `);
  const marked = (bad, text) => (bad ? tag("strong.bad", {}, text) : text);
  const resultOf = (node) => node.outputs[0]?.type;
  const accuracy = [
    {
      title: "Peak",
      basis: "emulated",
      width: "68px",
      figure: true,
      key: (n) => n.peak,
      cell: (n) => marked(n.over, number(n.peak)),
    },
    {
      title: "Error",
      basis: "emulated",
      width: "68px",
      figure: true,
      key: (n) => n.error,
      cell: (n) => marked(wrong(n.error), percent(n.error)),
    },
  ];
  const reasonOf = (node) =>
    node.reasonBasis && node.reasonBasis !== placementBasis
      ? `(${node.reasonBasis}) ${node.reason}`
      : node.reason;
  const reason = { title: "Reason", basis: placementBasis, width: "2.4fr", key: reasonOf };
  return [
    { title: "#", width: "42px", key: (n) => n.index ?? -1, cell: (n) => n.index },
    {
      title: "Name",
      width: "2.6fr",
      key: (n) => n.name,
      cell: (n) => [sign(n), tag("code", { title: n.name }, n.name)],
    },
    { title: "Type", width: "1.3fr", key: (n) => n.type },
    ...(innerWidth > 760 ? [{ title: "Result", width: "2fr", key: resultOf }] : []),
    {
      title: "Device",
      basis: placementBasis,
      width: `${6 * placementBasis.length + 4}px`,
      key: (n) => n.device,
      cell: deviceOf,
    },
    {
      title: "ms",
      basis: timeBasis,
      width: `${6 * timeBasis.length + 4}px`,
      figure: true,
      key: (n) => n.ms,
      cell: (n) => n.ms?.toFixed(4) ?? "–",
    },
    ...(state.checked ? accuracy : [reason]),
  ];
}

function drawHeader() {
  const cells = table.columns.map((column) => {
    const button = tag(
      "button",
      { type: "button" },
      tag("span", {}, column.title),
      tag("small", {}, column.basis),
    );
    // Figures start with the largest, which is what one looks for.
    const opening = column.figure ? -1 : 1;
    button.addEventListener("click", () =>
      sortBy(column, table.order.column === column ? -table.order.sign : opening),
    );
    return (column.header = tag(
      column.figure ? "div.figure" : "div",
      { role: "columnheader" },
      button,
    ));
  });
  fill(byId("columns"), cells);
  const width = (column) =>
    column.width.endsWith("fr") ? `minmax(0, ${column.width})` : column.width;
  table.element.style.setProperty("--columns", table.columns.map(width).join(" "));
}

/** Unknowns go last, whichever way it runs. */
function sortBy(column, sign) {
  table.order?.column.header.removeAttribute("aria-sort");
  table.order = { column, sign };
  column.header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keys = state.nodes.map(column.key);
  const compare = (a, b) => known(b) - known(a) || sign * (a < b ? -1 : a > b ? 1 : 0);
  table.sorted = [...state.nodes].sort((a, b) => compare(keys[a.place], keys[b.place]));
  search();
}

function searchText(node) {
  const tensors = [
    ...node.outputs,
    ...node.arguments.filter((argument) => !known(argument.source) && !known(argument.value)),
  ];
  const findings = node.findings.flatMap((finding) => [
    finding.severity,
    finding.title,
    finding.name,
  ]);
  const words = [
    node.name,
    node.type,
    node.device,
    node.reason,
    tensors.map((tensor) => tensor.name),
    findings,
  ];
  return present(words).join("\n").toLowerCase();
}

/** Every word must occur. */
function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  table.shown = table.sorted.filter((node) => words.every((word) => node.text.includes(word)));
  const ops = state.view.rows.length;
  byId("matches").textContent = words.length
    ? `${number(table.shown.length)} found`
    : `${count(ops, "op")} and ${count(state.nodes.length - ops, "input")}; constants are folded`;
  byId("rows").style.height = `${table.shown.length * ROW_HEIGHT}px`;
  table.element.setAttribute("aria-rowcount", table.shown.length + 1);
  table.rows.clear();
  fill(byId("rows"));
  table.element.scrollTop = 0;
  drawRows();
}

function drawRow(node, place) {
  const cells = table.columns.map(({ figure, key, cell }) =>
    tag(
      figure ? "div.figure" : "div",
      { role: "gridcell", title: cell ? null : key(node) },
      (cell ?? key)(node),
    ),
  );
  const row = tag("div.row", { role: "row", "aria-rowindex": place + 2 }, cells);
  row.style.top = `${place * ROW_HEIGHT}px`;
  row.addEventListener("click", () => {
    select(node);
    byId("detail").scrollIntoView({ block: "nearest" });
  });
  return row;
}

/** Rows that stay in view are kept, so a small scroll lays out only a few. */
function drawRows() {
  const first = Math.max(Math.floor(table.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
  const nodes = table.shown.slice(first, first + ROWS_IN_VIEW + 2 * SPARE_ROWS);
  const rows = new Map(
    nodes.map((node, offset) => [node, table.rows.get(node) ?? drawRow(node, first + offset)]),
  );
  for (const [node, row] of table.rows) if (!rows.has(node)) row.remove();
  let next = byId("rows").firstChild;
  for (const [node, row] of rows) {
    if (row === next) next = row.nextSibling;
    else byId("rows").insertBefore(row, next);
    row.ariaSelected = node === state.selected;
  }
  table.rows = rows;
}

function revealRow() {
  const { element } = table;
  const top = table.shown.indexOf(state.selected) * ROW_HEIGHT;
  const room = element.clientHeight - HEADER_HEIGHT - ROW_HEIGHT;
  const nearest = clamp(element.scrollTop, top - room, top);
  if (top >= 0)
    element.scrollTop =
      Math.abs(nearest - element.scrollTop) > ROW_HEIGHT ? top - room / 2 : nearest;
  drawRows();
}

function moveInTable(rows) {
  const place = table.shown.indexOf(state.selected) + rows;
  select(table.shown[clamp(place, 0, table.shown.length - 1)], { step: true });
}

function setUpTable() {
  on("view", () => {
    for (const node of state.nodes) node.text = searchText(node);
    table.columns = columnsOfTable();
    drawHeader();
    sortBy(table.columns[0], 1);
  });
  on("selection", revealRow);
  table.element.addEventListener("scroll", drawRows, { passive: true });
  byId("search").addEventListener("input", search);
  const enterTable = () => {
    select(table.shown[0]);
    table.element.focus();
  };
  onKeys(byId("search"), { Enter: enterTable, ArrowDown: enterTable });
  const moves = {
    ArrowUp: -1,
    ArrowDown: 1,
    PageUp: -ROWS_IN_VIEW,
    PageDown: ROWS_IN_VIEW,
    Home: -Infinity,
    End: Infinity,
  };
  onKeys(
    table.element,
    Object.fromEntries(Object.entries(moves).map(([key, rows]) => [key, () => moveInTable(rows)])),
  );
}
