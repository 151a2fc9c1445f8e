// Links, page-wide keys, the theme, and the start.

function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const address = link.getAttribute("href");
  const section = byId(address.slice(1));
  if (section) return section.scrollIntoView();
  const inExplorer = byId("explorer").contains(link);
  const namesOp = follow(address);
  select(state.selected);
  if (namesOp && !inExplorer) revealSelection();
}

function revealSelection() {
  byId("explorer").scrollIntoView();
  graph.element.focus({ preventScroll: true });
}

function goToFinding(direction) {
  const flagged = state.nodes.filter((node) => node.findings.length);
  if (direction < 0) flagged.reverse();
  const next = flagged.find((node) => direction * (node.place - state.selected.place) > 0);
  select(next ?? flagged[0], { step: true });
}

function showOwnParts() {
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = Number(part.dataset.view) !== state.place;
  }
  document.querySelectorAll("a.choice").forEach((link, place) => {
    link.ariaCurrent = place === state.place ? "true" : null;
  });
  byId("along").hidden = byId("explorer").hidden = !state.nodes.length;
}

function setUpTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : system.matches);
  const nameButton = () => (byId("theme").textContent = isDark() ? "Light theme" : "Dark theme");
  byId("theme").addEventListener("click", () => {
    dataset.theme = isDark() ? "light" : "dark";
    nameButton();
  });
  system.addEventListener("change", nameButton);
  nameButton();
}

document.documentElement.classList.add("live");
on("view", showOwnParts);
for (const setUp of [setUpTheme, setUpTracks, setUpGraph, setUpDetail, setUpTable, setUpRoofline])
  setUp();
document.addEventListener("click", followLink);
addEventListener("hashchange", followAddress);
onKeys(document, {
  "/": () => byId("search").focus(),
  "[": () => goToFinding(-1),
  "]": () => goToFinding(1),
});
if (follow(location.hash)) revealSelection();
