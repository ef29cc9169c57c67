// Shows the paths of the claim or node that the reader chooses. Names only ever become text nodes.

/**
 * Nodes are positions in `names`.
 * @typedef {object} Graph
 * @property {string[]} names
 * @property {boolean[]} passesOn Whether data that arrives at a node can go on.
 * @property {[from: number, to: number, bothWays: boolean, via: string][]} arrows
 * @property {{sources: number[], reached: number[], steps: [number, number][]}[]} claims
 */

/** @typedef {{node: number, arrow: number}} Step To or from a neighbour. */

/**
 * What stands out in the sheets.
 * @typedef {object} Highlight
 * @property {Set<number>} marked Nodes with a heavy outline.
 * @property {Set<number>} nodes
 * @property {Set<number>} arrows
 */

const PATHS_AT_ONCE = 25;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Graph} */
const graph = JSON.parse(byId("data").textContent ?? "");
const select = /** @type {HTMLSelectElement} */ (byId("choice"));
const sheets = byId("sheets");
const panel = byId("chosen");

/** @type {Step[][]} */
const outgoing = graph.names.map(() => []);
/** @type {Step[][]} */
const incoming = graph.names.map(() => []);
graph.arrows.forEach(([from, to, bothWays], arrow) => {
  for (const [start, end] of bothWays ? [[from, to], [to, from]] : [[from, to]]) {
    outgoing[start].push({ node: end, arrow });
    incoming[end].push({ node: start, arrow });
  }
});

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  children.forEach((child) => made.append(child));
  return made;
}

/** @param {number} node */
function link(node) {
  const made = element("a", "node", graph.names[node]);
  made.setAttribute("href", "#graph");
  made.dataset.choice = `node-${node}`;
  return made;
}

/**
 * A region that each instance has to itself passes nothing on, but what it starts with can be read.
 * @param {number} node
 */
const canSend = (node) => graph.passesOn[node] || graph.names[node].startsWith("region:");

/**
 * Searches breadth first, so `found` has the nearest nodes first, each with its step towards `start`.
 * @param {number} start
 * @param {boolean} isForward
 */
function search(start, isForward) {
  /** @type {Map<number, Step>} */
  const found = new Map();
  /** @type {number[]} */
  const arrows = [];
  const pending = isForward && !canSend(start) ? [] : [start];
  for (const from of pending) {
    for (const { node, arrow } of (isForward ? outgoing : incoming)[from]) {
      if (!isForward && !canSend(node)) continue;
      arrows.push(arrow);
      if (node === start || found.has(node)) continue;
      found.set(node, { node: from, arrow });
      if (graph.passesOn[node]) pending.push(node);
    }
  }
  return { found, arrows };
}

/**
 * The shortest path between `end` and the start of a search, in the direction of the data.
 * @param {Map<number, Step>} found
 * @param {number} end
 * @param {boolean} isForward
 */
function path(found, end, isForward) {
  const parts = [element("b", "", link(end))];
  for (let step = found.get(end); step; step = found.get(step.node)) {
    parts.push(element("span", "aside", `–${graph.arrows[step.arrow][3]}→`), link(step.node));
  }
  if (isForward) parts.reverse();
  return element("li", "", ...parts.flatMap((part) => [part, " "]));
}

/**
 * @param {Map<number, Step>} found
 * @param {boolean} isForward
 */
function pathList(found, isForward) {
  const ends = [...found.keys()];
  const list = element("ul", isForward ? "outgoing" : "incoming");
  const more = element("button", "");
  const extend = () => {
    const next = ends.splice(0, PATHS_AT_ONCE);
    list.append(...next.map((end) => path(found, end, isForward)));
    more.textContent = `Show more (${ends.length} left)`;
    more.hidden = ends.length === 0;
  };
  more.addEventListener("click", extend);
  extend();
  const count = `${found.size || "no"} other ${found.size > 1 ? "nodes" : "node"}`;
  const heading = isForward ? `Its data can get to ${count}` : `It can get data from ${count}`;
  return element("div", "", element("h4", "", heading), list, more);
}

/**
 * @param {number} node
 * @returns {Highlight}
 */
function showNode(node) {
  const [from, to] = [search(node, false), search(node, true)];
  panel.append(
    element("h3", "", graph.names[node]),
    element("div", "columns", pathList(from.found, false), pathList(to.found, true)),
  );
  return {
    marked: new Set([node]),
    nodes: new Set([node, ...from.found.keys(), ...to.found.keys()]),
    arrows: new Set([...from.arrows, ...to.arrows]),
  };
}

/**
 * @param {number} number
 * @returns {Highlight}
 */
function showClaim(number) {
  const { sources, reached, steps } = graph.claims[number - 1];
  const card = byId(`claim-${number}`);
  const marked = new Set([...sources, ...reached]);
  const holders = [...marked].flatMap((node, index) => (index ? [", ", link(node)] : [link(node)]));
  const holding = element("p", "holders");
  holders.forEach((part) => holding.append(part));
  panel.className = card.classList[1];
  panel.append(
    ...[...card.querySelectorAll("h3")].map((heading) => heading.cloneNode(true)),
    element(
      "div",
      "columns",
      ...[...card.querySelectorAll(".paths")].map((paths) => paths.cloneNode(true)),
      element("div", "", element("p", "", "With no help from what it trusts, its data can be in the outlined nodes:"), holding),
    ),
  );
  const taken = new Set(steps.flatMap(([from, to]) => [`${from} ${to}`, `${to} ${from}`]));
  /** @type {Set<number>} */
  const arrows = new Set();
  graph.arrows.forEach(([from, to], arrow) => {
    if (taken.has(`${from} ${to}`) || (marked.has(from) && marked.has(to))) arrows.add(arrow);
  });
  return { marked, nodes: new Set([...marked, ...steps.flat()]), arrows };
}

/** @param {Highlight} highlight */
function light({ marked, nodes, arrows }) {
  for (const part of sheets.querySelectorAll("svg > g")) {
    const { node, arrow } = /** @type {SVGElement} */ (part).dataset;
    const isLitArrow = arrows.has(Number(arrow));
    const isMarked = marked.has(Number(node));
    part.classList.toggle("is-lit", isLitArrow || nodes.has(Number(node)));
    part.classList.toggle("is-marked", isMarked);
    // A shared node, such as the terminal, is no reason to show every sheet that it is on.
    part.classList.toggle("is-focus", isLitArrow || (isMarked && arrows.size === 0));
  }
}

/** @param {string} choice `claim-NUMBER`, `node-POSITION`, or empty for none. */
function choose(choice) {
  const [kind, number] = choice.split("-");
  select.value = choice;
  panel.replaceChildren();
  panel.hidden = !choice;
  if (choice) light((kind === "claim" ? showClaim : showNode)(Number(number)));
  sheets.classList.toggle("has-choice", Boolean(choice && sheets.querySelector(".is-focus")));
  const first = sheets.querySelector(".has-choice figure:has(.is-focus) .is-marked");
  if (first) {
    const offset = first.getBoundingClientRect().top - sheets.getBoundingClientRect().top;
    sheets.scrollTop += offset - sheets.clientHeight / 2;
  }
}

/** @param {Event} event */
function onActivate({ target }) {
  const chosen = target instanceof Element ? target.closest("[data-choice]") : null;
  if (!chosen) return;
  const choice = chosen.getAttribute("data-choice") ?? "";
  // In a sheet, choosing a node again goes back to the whole graph.
  choose(sheets.contains(chosen) && choice === select.value ? "" : choice);
}

document.addEventListener("click", onActivate);
sheets.addEventListener("keydown", (event) => {
  if (event.key === "Enter") onActivate(event);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose("");
});
select.addEventListener("change", () => choose(select.value));
// Not every browser lets a style unfold these.
window.addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
byId("chooser").hidden = false;
