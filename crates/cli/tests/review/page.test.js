import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { TOP, difc, folderWith } from "./support.js";

const REDACT = readFileSync(join(TOP, "examples/redact/app.toml"), "utf8");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
});
after(() => browser.close());
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });

/** @type {string[]} */
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("console", (message) => complaints.push(message.text()));
page.on("request", (request) => request.isNavigationRequest() || complaints.push(request.url()));
afterEach(() => assert.deepEqual(complaints.splice(0), []));

/**
 * Opens the page of a policy, and gives the file that it is in.
 * @param {string} folder
 * @param {string[]} args
 */
async function open(folder, ...args) {
  const file = join(folderWith({}), "page.html");
  writeFileSync(file, difc(folder, "check", "--format", "html", ...args).stdout);
  await page.goto(pathToFileURL(file).href);
  return file;
}

/** @param {string} selector */
const texts = (selector) => page.locator(selector).allInnerTexts();

/**
 * The names of the nodes in the sheets that have a class, each once.
 * @param {string} selector
 */
async function drawn(selector = "") {
  const names = await page.$$eval(`[data-node]${selector}`, (all) => all.map((it) => it.ariaLabel));
  return [...new Set(names)].sort();
}

/** The text of the page when it is printed, with single spaces. */
async function printed() {
  const input = await page.pdf({ format: "A4", preferCSSPageSize: true });
  return execFileSync("pdftotext", ["-raw", "-", "-"], { input }).toString().replace(/\s+/g, " ");
}

const redact = (policy = REDACT) => folderWith({ "app.toml": policy, "records/a": "" });

test("it has all that a reviewer signs off", async () => {
  const folder = redact();
  await open(folder, "app.toml", "--set", "data=records");
  assert.deepEqual(await texts(".verdict"), ["Sound: 3 domains, 1 never claim proved."]);
  assert.deepEqual(await texts("#hash"), [JSON.parse(difc(folder, "check", "--json", "app.toml").stdout).spec_hash]);
  assert.ok((await texts("dd")).includes("data = records"));
  assert.deepEqual(await texts(".outcome, .basis li"), ["proved", "trusts redactor, which runs cut -d, -f3 (/usr/bin/cut)"]);
  assert.deepEqual(await texts("#trusted tbody :is(th, td)"), [
    "redactor",
    "declassifies pii\nmay pass on the data of claim 1",
    "cut -d, -f3 (/usr/bin/cut)",
  ]);
  assert.deepEqual(await texts("#matrix tr:has-text('file:records') td"), ["r", "", ""]);
  assert.deepEqual(await texts("#warnings p"), ["None."]);
});

test("choosing a claim shows its path, and where its data can be", async () => {
  await open(redact(), "app.toml");
  await page.click("#claim-1 h3 a");
  assert.deepEqual(await texts("#chosen .route"), ["file:records → domain:reader → domain:redactor → domain:report → net"]);
  assert.deepEqual(await drawn(".is-marked"), ["domain:reader", "domain:redactor", "file:records"]);
  assert.deepEqual(await drawn(":not(.is-lit)"), ["terminal"]);
  await page.keyboard.press("Escape");
  assert.ok(await page.isHidden("#chosen"));
});

test("a node can be chosen with the mouse and with the keyboard", async () => {
  await open(redact(), "app.toml");
  await page.click("[aria-label='domain:reader']");
  assert.deepEqual(await texts(".incoming li"), ["file:records –read→ domain:reader"]);
  assert.deepEqual(await texts(".outgoing b"), ["domain:redactor", "domain:report", "net", "terminal"]);
  await page.press("[aria-label='terminal']", "Enter");
  assert.equal((await texts("#chosen h4"))[1], "Its data can get to no other node");
});

test("the paths of each node are as short as those of `difc flows`", async () => {
  const folder = redact(`version = 1
    regions.own = { size = 1, per_instance = true, domains = ["a", "c"] }
    [domains]
    a = { exec = ["true"], read = ["records"], stdout = "b", stderr = "null" }
    b = { exec = ["true"], connect = [1] }
    c = { exec = ["true"] }
    unspawned = { exec = ["true"], start = "on-demand", connect = [1], write = ["records"] }`);
  await open(folder, "app.toml");
  const names = /** @type {string[]} */ (await drawn());
  assert.equal(names.length, 8);
  /** @type {Record<string, string[]>} */
  const found = { flows: [], outgoing: [], incoming: [] };
  for (const name of names) {
    for (const other of names.filter((it) => it !== name)) {
      const [path] = JSON.parse(difc(folder, "flows", "--json", "--limit=1", "app.toml", name, other).stdout).paths;
      if (path) found.flows.push(`${name} ${other} ${path.length}`);
    }
    await page.selectOption("#choice", { label: name });
    for (const side of ["outgoing", "incoming"]) {
      const paths = (await texts(`.${side} li`)).map((path) => path.trim().split(/ –.*?→ /));
      found[side].push(...paths.map((nodes) => `${nodes[0]} ${nodes.at(-1)} ${nodes.length - 1}`));
    }
  }
  assert.deepEqual(found.outgoing.sort(), found.flows.sort());
  assert.deepEqual(found.incoming.sort(), found.flows);
});

test("an unsound policy says so first, and a doubtful one is not green", async () => {
  await open(redact(REDACT.replace('stdout = "redactor"', 'stdout = "report"')), "app.toml");
  assert.deepEqual(await texts(".verdict.bad"), ["Not sound: 2 errors. difc will not run it. 1 warning."]);
  assert.deepEqual(await texts(".outcome, .route"), ["broken", "file:records → domain:reader → domain:report → net"]);
  await open(redact(REDACT.replace('from = "file:${data}"', 'from = "file:record"')), "app.toml");
  assert.equal(await page.locator(".verdict.doubtful, .claim.doubtful").count(), 2);
  assert.match((await texts("#warnings pre"))[0], /did you mean `records`/);
  await open(redact("version = "), "app.toml");
  assert.deepEqual(await texts("h2"), ["Errors", "Warnings"]);
});

test("names from the policy stay text", async () => {
  const name = `</script></title></svg><img src=x onerror="alert(1)"><!--&amp;'\`a\u202e`;
  const shown = name.replace("\u202e", "\\u{202e}");
  const quoted = JSON.stringify(name.replace(/^</, "x<"));
  const folder = folderWith({
    [`x${name}/a`]: "",
    "<img>.toml": `version = 1
      vars.unused = ""
      domains.a = { exec = ["echo", ${quoted}], read = [${quoted}], env.TOKEN = "hunter2" }
      never = [
        { from = "file:${quoted.slice(1)}, to = "terminal", except_through = ["a"] },
        { from = "file:no${quoted.slice(1)}, to = "net" },
      ]`,
  });
  const file = await open(folder, "<img>.toml", "--set", `unused=${name}`);
  await page.selectOption("#choice", { label: `file:x${shown}` });
  assert.equal(await page.title(), "<img>.toml: difc check");
  for (const part of ["dl", "#claim-1 h3", ".route", "#claim-1 li code", "#warnings", "#sheets", "#chosen", "#matrix"]) {
    assert.ok((await page.locator(part).allTextContents()).some((text) => text.includes(shown)), part);
  }
  assert.match((await texts("#trusted td"))[1], /<img src=x/);
  assert.deepEqual([await page.locator("img").count(), await page.locator("script").count()], [0, 2]);
  assert.doesNotMatch(readFileSync(file, "utf8"), /hunter2|\u202e/);
});

test("without its script it lacks only the choosing", async () => {
  const file = await open(redact(), "app.toml");
  const plain = await browser.newPage({ javaScriptEnabled: false });
  await plain.goto(pathToFileURL(file).href);
  const shown = await Promise.all([".route", "#sheets svg", "#matrix table", "#choice"].map((it) => plain.isVisible(it)));
  assert.deepEqual(shown, [true, true, true, false]);
});

/** The width of the page, and the height in pixels of the smallest name in a sheet. */
const measure = () =>
  page.evaluate(() => {
    const names = [...document.querySelectorAll("text.title")];
    const size = (/** @type {Element} */ name) => 14 * (/** @type {SVGTextElement} */ (name).getScreenCTM()?.a ?? 0);
    return { width: document.documentElement.scrollWidth, smallest: Math.min(...names.map(size)) };
  });

test("at 200 domains every arrow is drawn once, readably, and all is printed", async () => {
  const teams = [...Array(40).keys()];
  const folder = folderWith({
    ...Object.fromEntries(teams.flatMap((team) => [[`in${team}/a`, ""], [`out${team}/a`, ""]])),
    "app.toml": `version = 1\n${teams.map((team) => `
      [domains.reader${team}]\nexec = ["cat"]\nread = ["in${team}"]\nstdout = "parser${team}"\nstderr = "null"
      [domains.parser${team}]\nexec = ["cat"]\nstdout = "filter${team}"\nstderr = "null"
      [domains.filter${team}]\nexec = ["cat"]\nstdout = "writer${team}"
      [domains.writer${team}]\nexec = ["cat"]\nwrite = ["out${team}"]
      [domains.sender${team}]\nexec = ["cat"]\nread = ["out${team}"]\nconnect = [443]\nentries.e = {}
      calls = ["sender${(team + 1) % teams.length}"]
      [[never]]\nfrom = "file:in${team}"\nto = "net"\nexcept_through = ["filter${team}"]`).join("")}`,
  });
  await open(folder, "app.toml");
  const { nodes, edges } = JSON.parse(difc(folder, "graph", "--json", "app.toml").stdout);
  assert.deepEqual(await drawn(), nodes.map((/** @type {{name: string}} */ node) => node.name).sort());
  const arrows = await page.$$eval("[data-arrow]", (all) => all.map((it) => Number(it.getAttribute("data-arrow"))));
  assert.deepEqual(arrows.sort((a, b) => a - b), [...edges.keys()]);
  const { width, smallest } = await measure();
  assert.ok(width <= 1280 && smallest >= 9, `${width} ${smallest}`);
  assert.equal(await page.locator("#matrix tbody tr").count(), 200);

  const sheets = await page.locator("figure").count();
  await page.selectOption("#choice", "claim-8");
  assert.ok((await page.locator("figure:visible").count()) <= 4 && sheets > 10);
  const paper = await printed();
  for (const team of teams) {
    assert.ok(paper.includes(`the stdout of filter${team} goes to writer${team}`), `claim ${team}`);
    assert.ok(paper.includes(`DOMAIN sender${team} `), `sheet ${team}`);
  }
});

test("regions that are alike are one node, which lists them", async () => {
  const regions = [...Array(5).keys()].map((it) => `regions.r${it}.size = 1\n`).join("");
  await open(redact(`version = 1\ndomains.a.exec = ["true"]\n${regions}`), "app.toml");
  assert.deepEqual(await drawn(), ["domain:a", "region:r0 and 4 more", "terminal"]);
  assert.deepEqual(await texts("#matrix tr:has-text('region:r0 and 4 more') td"), ["rw"]);
  assert.match(await printed(), /region:r0, region:r1, region:r2, region:r3, region:r4/);
});

test("the page of each example and policy fits the screen, and each claim can be chosen", async () => {
  const examples = readdirSync(join(TOP, "examples")).map((name) => `examples/${name}/app.toml`);
  const policies = readdirSync(join(TOP, "policies")).filter((name) => name.endsWith(".toml"));
  for (const policy of [...examples, ...policies.map((name) => `policies/${name}`)]) {
    await open(TOP, policy);
    const { width, smallest } = await measure();
    assert.ok(width <= 1280 && smallest >= 9, `${policy}: ${width} ${smallest}`);
    const stated = readFileSync(join(TOP, policy), "utf8").match(/^\[\[never\]\]/gm) ?? [];
    for (let number = 1; number <= stated.length; number++) {
      await page.selectOption("#choice", `claim-${number}`);
      assert.deepEqual(await texts("#chosen h3"), await texts(`#claim-${number} h3`), policy);
    }
  }
});
