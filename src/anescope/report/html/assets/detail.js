// Everything that is known of the selected op.

const SHOWN_LINKS = 40;
const HISTOGRAM = { width: 180, height: 56 };

const heading = (title, kind) => tag("h3", {}, title, kind && basis(kind));
const remark = (...text) => tag("p.remark", {}, text);
const typeOf = (tensor) => tag("code.type", {}, tensor.type);

function fields(...pairs) {
  const rows = pairs
    .filter(Boolean)
    .map(([name, ...value]) => [tag("dt", {}, name), tag("dd", {}, value)]);
  return tag("dl", {}, rows);
}

function histogram(title, counts, style, ...marks) {
  const { width, height } = HISTOGRAM;
  const [most, pitch] = [Math.max(...counts), width / counts.length];
  const columns = counts.map((amount, bin) => {
    const tall = amount && Math.max((height * amount) / most, 1.5);
    return svg(`path.${style(bin)}`, { d: box(bin * pitch, height - tall, pitch - 1, tall) });
  });
  const attributes = { viewBox: `0 -16 ${width} ${height + 32}`, role: "img", "aria-label": title };
  return svg(
    "svg",
    attributes,
    label("", 0, -6, title),
    line("grid", 0, height, width, height),
    columns,
    marks,
  );
}

function histograms(stats) {
  const { width, height } = HISTOGRAM;
  const [first, second] = DATA.exponents;
  const span = DATA.exponents.length * (second - first);
  const x = (magnitude) => clamp((Math.log2(magnitude) - first) / span, 0, 1) * width;
  const limit = (magnitude, text) => [
    line("limit", x(magnitude), 0, x(magnitude), height),
    label("middle", x(magnitude), height + 13, text),
  ];
  const peak = peakOf(stats);
  const sampled = stats.values.reduce((a, b) => a + b);
  const [low, high] = stats.span.map((end) => number(end));
  const ends = [label("", 0, height + 13, low), label("end", width, height + 13, high)];
  const style = (bin) => (2 ** DATA.exponents[bin] > LIMITS.fp16 ? "over" : "plain");
  return tag(
    "div.histograms",
    {},
    histogram(`A sample of ${count(sampled, "value")}`, stats.values, () => "plain", ends),
    histogram(
      "Their magnitudes; ▲ is the peak",
      stats.magnitudes,
      style,
      limit(LIMITS.normal, "least normal"),
      limit(LIMITS.fp16, "fp16 max"),
      peak > 0 &&
        svg(`path.${peak > LIMITS.fp16 ? "over" : "flag"}`, {
          d: `M${x(peak) - 4} ${height}h8l-4 -8z`,
        }),
    ),
  );
}

function describeValues({ stats, name }, named) {
  const errors = Object.entries(stats.error).map(([numerics, error], place) => [
    place > 0 && ", ",
    tag(wrong(Number(error)) ? "strong.bad" : "span", {}, percent(Number(error))),
    ` in ${numerics}`,
  ]);
  const lost = Object.entries(stats.nonfinite).map(
    ([numerics, n]) => `${number(n)} in ${numerics}`,
  );
  return [
    heading(named ? `Values of ${name}` : "Values", "emulated"),
    fields(
      [
        "Range",
        known(stats.max)
          ? `${number(stats.min)} to ${number(stats.max)} in fp32`
          : "no finite value",
      ],
      errors.length && ["Error", errors],
      lost.length && ["Inf or NaN", lost.join(", ")],
    ),
    stats.values && histograms(stats),
  ];
}

function describeAccuracy(node) {
  const computed = node.outputs.filter((tensor) => tensor.stats).slice(0, SHOWN_LINKS);
  if (computed.length)
    return computed.map((tensor) => describeValues(tensor, node.outputs.length > 1));
  const why = state.checked
    ? "None: it gives no numbers, or did not run on this input."
    : [
        "A profile computes none. ",
        tag("code", {}, "anescope check --html"),
        " adds ranges, errors and histograms.",
      ];
  return [heading("Values"), remark(why)];
}

function describeArgument(argument) {
  const { parameter, name, source, value, stored } = argument;
  if (known(value)) return [parameter, tag("code", {}, value), " ", typeOf(argument)];
  if (known(source)) return [parameter, opLink(state.nodes[source], name), " ", typeOf(argument)];
  const kind = stored ? stored.map((op) => op.type).join(" of ") : "constant";
  return [
    parameter,
    tag("code", {}, name),
    " ",
    typeOf(argument),
    " ",
    tag("span.remark", {}, kind),
  ];
}

function describeWiring(node) {
  const more = (all) => all.length > SHOWN_LINKS && `and ${number(all.length - SHOWN_LINKS)} more`;
  const readers = node.readers.slice(0, SHOWN_LINKS).map((reader) => [opLink(reader), " "]);
  const computedFirst = [...node.arguments].sort((a, b) => known(b.source) - known(a.source));
  const output = (tensor) => [
    tensor.returned ? "model output" : "result",
    node.outputs.length > 1 && [tag("code", {}, tensor.name), " "],
    tag("code", {}, tensor.type),
  ];
  return [
    heading("Parameters and result"),
    fields(
      ...computedFirst.slice(0, SHOWN_LINKS).map(describeArgument),
      more(node.arguments) && ["", more(node.arguments)],
      ...node.outputs.slice(0, SHOWN_LINKS).map(output),
      more(node.outputs) && ["", more(node.outputs)],
      readers.length && ["read by", readers, more(node.readers)],
    ),
  ];
}

function describeCost(node) {
  const { placementBasis, timeBasis } = state.view;
  const share = known(node.share) && `, ${percent(node.share)} of the total`;
  const time = node.ms === 0 ? "none: fused, or moves no data" : [`${number(node.ms)} ms`, share];
  const work = [
    known(node.flops) && metric(node.flops, "FLOP"),
    known(node.bytes) && `${metric(node.bytes, "B")} moved`,
    node.weightBytes && `${metric(node.weightBytes, "B")} of weights`,
  ].filter(Boolean);
  const island = node.interruption && `, in interruption #${node.interruption}`;
  return [
    heading("Device and cost"),
    fields(
      [
        "Device",
        node.device ? [deviceOf(node), island, basis(placementBasis)] : "the plan does not say",
      ],
      node.reason && ["Reason", node.reason, basis(node.reasonBasis ?? placementBasis)],
      node.remedy && ["Remedy", node.remedy],
      ["Time", known(node.ms) ? [time, basis(timeBasis)] : "unknown"],
      work.length && ["Work", work.join(", "), basis("from its shapes")],
      node.ms && node.bound && ["Bound by", node.bound],
    ),
  ];
}

function copyable(text) {
  const code = tag("code", { id: "command" }, text);
  const button = tag("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A frame or a plain-http host may have no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
  return tag("div.command", {}, code, button);
}

function drawDetail() {
  const node = state.selected;
  const isOp = known(node.index);
  const finding = ({ severity, title, name }) =>
    tag(
      `p.${severity}`,
      {},
      tag("span.severity", {}, severity),
      " ",
      title,
      name !== node.name && [", in ", tag("code", {}, name)],
    );
  fill(
    byId("detail"),
    tag("h2", {}, node.name),
    remark(
      node.type,
      isOp && ` · op ${node.index} · `,
      isOp && tag("a", { href: addressOf(node) }, "link to this op"),
    ),
    node.findings.map(finding),
    state.checked && describeAccuracy(node),
    describeWiring(node),
    isOp && describeCost(node),
    !state.checked && describeAccuracy(node),
    node.expose && [heading("Make it an output"), copyable(`${state.view.expose} ${node.expose}`)],
  );
  byId("spoken").textContent = `${node.name}, ${node.type}`;
}

function setUpDetail() {
  on("selection", drawDetail);
}
