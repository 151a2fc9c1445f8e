// The selected op's neighbourhood. Nodes and edges are links, so a click walks the graph.

const graph = { element: byId("graph"), layout: null, fork: [] };

function drawNode({ node, x, y }) {
  const { width, height } = NODE;
  const finding = node.findings[0];
  const hidden = (side) => node[side].some((other) => !graph.layout.slots.has(other));
  const role = node.outputs.some((tensor) => tensor.returned) ? " → output" : "";
  const figure = state.checked
    ? known(node.error) && percent(node.error)
    : known(node.ms) && `${number(node.ms, 2)} ms`;
  const attributes = {
    href: addressOf(node),
    tabindex: -1,
    transform: `translate(${x - width / 2} ${y - height / 2})`,
    "aria-current": node === state.selected ? "true" : null,
  };
  return svg(
    `a.node.${node.device ?? ""}${finding ? `.flagged.${finding.severity}` : ""}`,
    attributes,
    svg("title", {}, node.name),
    hidden("sources") && svg("path.stub", { d: "M22 0v-11" }),
    hidden("readers") && svg("path.stub", { d: `M22 ${height}v11` }),
    svg("rect.box", { width, height, rx: node.type === "input" ? 14 : 6 }),
    node.device && svg("rect.by-device", { x: 6, y: 7, width: 3, height: height - 14, rx: 1.5 }),
    label("title", 15, 17, finding && `${SIGNS[finding.severity]} `, shorten(node.type + role, 20)),
    label("end", width - 8, 17, node.device),
    label("name", 15, 32, shorten(node.name, 18)),
    label(`end.${wrong(node.error) ? "bad" : ""}`, width - 8, 32, figure),
  );
}

/** An edge leads away from the selected op. */
function drawEdge(path) {
  const [from, to] = [path[0], path.at(-1)];
  const half = NODE.height / 2;
  const port = (slot, other) => slot.x + clamp((other.x - slot.x) / 4, -70, 70);
  const stops = path.map((slot) => slot.x);
  [stops[0], stops[path.length - 1]] = [port(from, path[1]), port(to, path.at(-2))];
  let d = `M${stops[0]} ${from.y + half}`;
  path.slice(1).forEach((slot, before) => {
    const [x, top] = [stops[before + 1], slot.y - half - (slot === to ? 5 : 0)];
    const start = path[before].y + half;
    d += `C${stops[before]} ${start + 14} ${x} ${top - 14} ${x} ${top}${slot === to ? "" : `v${2 * half}`}`;
  });
  const near = [from.node, to.node].includes(state.selected);
  const upstream = to.node === state.selected || from.node.place < state.selected.place;
  const carried = to.node.arguments.find((argument) => argument.source === from.node.place);
  const named = near && carried && to.above.length === 1 && from.below.length === 1;
  return svg(
    `a.edge.${near ? "near" : ""}`,
    { href: addressOf(upstream ? from.node : to.node), tabindex: -1 },
    svg("title", {}, carried ? `${carried.name}: ${carried.type}` : from.node.name),
    svg("path.reach", { d }),
    svg("path", { d }),
    svg("path.head", { d: `M${stops.at(-1) - 2.5} ${to.y - half - 6}h5l-2.5 4z` }),
    named && label("halo", (stops[0] + stops[1]) / 2 + 9, from.y + half + 16, carried.type),
  );
}

function drawGraph() {
  const layout = (graph.layout = layOut(state.selected, Number(byId("radius").value)));
  const { element } = graph;
  const { width, height, slots } = layout;
  // The link that was clicked is about to go, and the keys must keep working.
  if (element.contains(document.activeElement)) element.focus({ preventScroll: true });
  fill(
    element,
    svg("svg", { width, height }, layout.edges.map(drawEdge), [...slots.values()].map(drawNode)),
  );
  const centre = slots.get(state.selected);
  element.scrollTo(centre.x - element.clientWidth / 2, centre.y - element.clientHeight / 2);
  const figure = state.checked ? "emulated error" : `time (${state.view.timeBasis})`;
  const extent = `${layout.capped ? "The nearest " : ""}${count(slots.size, "op")}`;
  byId("extent").textContent = `${extent}, with ${figure}. Click a node or an edge to walk`;
}

/** Up or down takes the first way at a fork; left and right then try the others. */
function walk(side) {
  const ways = state.selected[side];
  if (!ways.length) return;
  graph.fork = [...ways].sort(
    (a, b) => Math.abs(a.place - state.selected.place) - Math.abs(b.place - state.selected.place),
  );
  select(graph.fork[0], { step: true });
}

function sidestep(offset) {
  const { selected } = state;
  if (!graph.fork.includes(selected)) graph.fork = selected.sources[0]?.readers ?? [selected];
  select(graph.fork.at((graph.fork.indexOf(selected) + offset) % graph.fork.length), {
    step: true,
  });
}

function setUpGraph() {
  on("selection", drawGraph);
  byId("radius").addEventListener("change", drawGraph);
  onKeys(graph.element, {
    ArrowUp: () => walk("sources"),
    ArrowDown: () => walk("readers"),
    ArrowLeft: () => sidestep(-1),
    ArrowRight: () => sidestep(1),
  });
  onResize(graph.element, drawGraph);
}
