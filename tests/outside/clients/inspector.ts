// The Inspector's command line, which connects anew for each request. Usage: inspector.ts legacy|modern PROGRAM|URL

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { authorization, era, isHttp, server, serverEnvironment, structure, testCalls, testJobs } from "./checks.ts";
import type { Driver } from "./checks.ts";

const TOOL_ERROR = 5;
const connection = isHttp
  ? ["--header", `Authorization: ${authorization}`]
  : Object.entries(serverEnvironment).flatMap(([name, value]) => ["-e", `${name}=${value}`]);

function inspect(...request: string[]) {
  const options = ["--cli", server, ...connection, "--protocol-era", era, "--format", "json", ...request];
  // It keeps its own state in the home folder.
  const env = { ...process.env, HOME: serverEnvironment.XDG_STATE_HOME };
  const { status, stdout, stderr } = spawnSync("mcp-inspector", options, { encoding: "utf8", env });
  assert.ok(status === 0 || status === TOOL_ERROR, `exit ${status}: ${stderr}`);
  return JSON.parse(stdout).result;
}

const driver: Driver = {
  // `--strict` fails on a schema that some clients cannot read.
  listTools: async () => inspect("--method", "tools/list", "--strict").tools,
  callTool: async (name, values) =>
    inspect("--method", "tools/call", "--tool-name", name, "--tool-args-json", JSON.stringify(values)),
};

await testCalls(driver);
// Over stdio the server, and so the job, ends with the request that started it.
if (isHttp) await testJobs(driver);

await test("a command that needs approval is refused, with nobody to ask", async () => {
  const refusal = structure("rejected", await driver.callTool("shell_execute", { line: "touch made" }));
  assert.match(String(refusal.error), /nobody to ask/);
  assert.ok(!existsSync("made"));
});

await test("a task tool gives its result", async () => {
  assert.equal(structure("exited", await driver.callTool("nap", { seconds: "0" })).stdout, "rested\n");
});
