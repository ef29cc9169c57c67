// Folders with policies in them, and the binary that `DIFC` names.

import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

export const TOP = fileURLToPath(new URL("../../../..", import.meta.url));

const root = mkdtempSync(join(tmpdir(), "review-"));
after(() => rmSync(root, { recursive: true }));

/**
 * A new folder.
 * @param {Record<string, string>} files The text of each, by path.
 */
export function folderWith(files) {
  const folder = mkdtempSync(join(root, "case-"));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/**
 * @param {string} cwd
 * @param {string[]} args
 */
export function difc(cwd, ...args) {
  const binary = process.env.DIFC ?? join(TOP, "target/debug/difc");
  const result = spawnSync(binary, args, { cwd, encoding: "utf8", maxBuffer: 1 << 28 });
  if (result.error) throw result.error;
  return result;
}
