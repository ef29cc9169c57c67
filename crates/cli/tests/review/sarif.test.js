import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";

import Ajv from "ajv";

import { TOP, difc, folderWith } from "./support.js";

const require = createRequire(import.meta.url);
const ajv = new Ajv({ schemaId: "auto", allErrors: true, format: "full" });
ajv.addMetaSchema(require("ajv/lib/refs/json-schema-draft-04.json"));
const isValid = ajv.compile(require("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"));

const REDACT = readFileSync(join(TOP, "examples/redact/app.toml"), "utf8");

/**
 * The one run of a valid log.
 * @param {string} policy
 * @param {string} name
 * @returns {import("sarif").Run & {results: import("sarif").Result[]}}
 */
function check(policy, name = "app.toml") {
  const folder = folderWith({ [name]: policy, "records/a": "", "tenants/ann/a": "" });
  const log = JSON.parse(difc(folder, "check", "--format", "sarif", `./${name}`).stdout);
  assert.ok(isValid(log), ajv.errorsText(isValid.errors));
  const [run] = log.runs;
  for (const { ruleId } of run.results) {
    assert.ok(run.tool.driver.rules.some((/** @type {{id: string}} */ rule) => rule.id === ruleId));
  }
  assert.ok(!isValid({ ...log, runs: [{ ...run, results: [{}] }] }), "the schema has to refuse a result with no message");
  return run;
}

/**
 * The text that a location on one line covers.
 * @param {string} policy
 * @param {import("sarif").Location | undefined} location
 */
function covered(policy, location) {
  const { startLine = 0, startColumn = 0, endLine, endColumn = 0 } = location?.physicalLocation?.region ?? {};
  assert.equal(endLine, startLine);
  return [...policy.split("\n")[startLine - 1]].slice(startColumn - 1, endColumn - 1).join("");
}

test("a sound policy has no results, and lists its claims", () => {
  const run = check(REDACT);
  assert.deepEqual(run.results, []);
  assert.equal(run.properties?.claims[0].outcome, "proved");
});

test("the code flow of a leak points at each grant on its path", () => {
  const policy = REDACT.replace('stdout = "redactor"', 'stdout = "report"');
  const { results } = check(policy);
  assert.deepEqual(
    results.map(({ ruleId, level }) => `${level} ${ruleId}`),
    ["error policy-error", "error leak", "warning policy-warning"],
  );
  assert.equal(covered(policy, results[0].relatedLocations?.[0]), '"pii"');
  assert.equal(covered(policy, results[1].locations?.[0]), '"net"');
  const steps = results[1].codeFlows?.[0].threadFlows[0].locations;
  assert.deepEqual(
    steps?.map(({ location }) => [location?.message?.text, covered(policy, location)]),
    [
      ["1. `reader` reads `records`", '"${data}"'],
      ["2. the stdout of `reader` goes to `report`", '"report"'],
      ["3. `report` sends to the network", "443"],
    ],
  );
});

test("so does that of a leak between tenants", () => {
  const tenants = readFileSync(join(TOP, "policies/tenants.toml"), "utf8");
  const { results } = check(tenants.replace(/^except_through.*/m, ""));
  assert.deepEqual(results.map((result) => result.ruleId), ["leak"]);
  assert.ok((results[0].codeFlows?.[0].threadFlows[0].locations.length ?? 0) > 1);
});

test("a claim about nothing is a warning of its own kind", () => {
  const { results } = check(REDACT.replace('from = "file:${data}"', 'from = "file:record"'));
  assert.deepEqual(results.map((result) => result.ruleId), ["weak-claim"]);
  assert.match(results[0].message.text ?? "", /did you mean `records`/);
});

test("a policy that cannot be parsed or is empty still gives a log", () => {
  for (const policy of ["version = ", ""]) {
    assert.equal(check(policy).results[0].ruleId, "policy-error");
  }
});

test("names stay text, and columns count characters", () => {
  const policy = 'version = 1\ndomains.a = { exec = ["true", "é😀"], read = ["[a](b){0}\\u001b"] }';
  const [{ message, locations }] = check(policy, "a b:c#é.toml").results;
  assert.equal(message.text?.split("\n")[0], "`[a]\\(b){{0}}\\u{{1b}}` does not exist");
  assert.equal(covered(policy, locations?.[0]), '"[a](b){0}\\u001b"');
  assert.equal(locations?.[0].physicalLocation?.artifactLocation?.uri, "a%20b%3Ac%23%C3%A9.toml");
});
