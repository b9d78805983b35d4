// The TypeScript client. Usage: client.ts legacy|modern PROGRAM|URL

import assert from "node:assert/strict";
import { appendFileSync, existsSync } from "node:fs";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { authorization, era, isHttp, server, serverEnvironment, structure, testCalls, testJobs } from "./checks.ts";
import type { Driver } from "./checks.ts";

const tasks = new TasksClientExtension();
const client = new Client(
  { name: "client-test", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    extensions: [tasks],
    versionNegotiation: { mode: era === "modern" ? "auto" : "legacy" },
  },
);
const driver: Driver = {
  listTools: async () => (await client.listTools()).tools,
  callTool: (name, values) => client.callTool({ name, arguments: values }),
};
const nap = (seconds: string) => tasks.callTool({ name: "nap", arguments: { seconds } });

await client.connect(
  isHttp
    ? new StreamableHTTPClientTransport(new URL(server), { requestInit: { headers: { authorization } } })
    : new StdioClientTransport({ command: server, env: serverEnvironment }),
);
assert.equal(client.getProtocolEra(), era);
await testCalls(driver);
await testJobs(driver);

await test("a command runs only once it is approved", async () => {
  for (const [answer, outcome] of [
    [{ action: "decline" }, "rejected"],
    [{ action: "accept", content: { decision: "no" } }, "rejected"],
    [{ action: "accept", content: { decision: "once" } }, "exited"],
  ] as const) {
    let question = "";
    client.setRequestHandler("elicitation/create", (request) => {
      question = request.params.message;
      return answer;
    });
    structure(outcome, await driver.callTool("shell_execute", { line: "touch made" }));
    assert.match(question, /Makes files\./);
    assert.equal(existsSync("made"), outcome === "exited");
  }
});

await test("a long call reports progress", async () => {
  const seen: number[] = [];
  const call = { name: "shell_execute", arguments: { line: "sleep 2.5" } };
  structure("exited", await client.callTool(call, { onprogress: ({ progress }) => seen.push(progress) }));
  const [first = NaN, second = NaN] = seen;
  assert.ok(first < second, String(seen));
});

if (era === "modern") {
  await test("a task completes with the call's result", async () => {
    const started = await nap("0.3");
    assert.ok(started.kind === "task");
    const task = await tasks.waitFor(started.task.taskId);
    assert.ok(task.status === "completed");
    assert.equal(structure("exited", task.result).stdout, "rested\n");
  });

  await test("a task is cancelled", async () => {
    const started = await nap("600");
    assert.ok(started.kind === "task");
    assert.equal((await tasks.get(started.task.taskId)).status, "working");
    await tasks.cancel(started.task.taskId);
    assert.equal((await tasks.waitFor(started.task.taskId)).status, "cancelled");
  });
} else {
  await test("a task tool answers plainly after a handshake", async () => {
    assert.equal(structure("exited", await driver.callTool("nap", { seconds: "0" })).stdout, "rested\n");
  });
}

await test("a saved policy changes the tool list", { timeout: 20_000 }, async () => {
  const changed = new Promise((resolve) => client.setNotificationHandler("notifications/tools/list_changed", resolve));
  if (era === "modern") await client.listen({ toolsListChanged: true });
  appendFileSync("policy.toml", '[tools.added]\nexec = ["true"]\n');
  await changed;
  assert.ok((await driver.listTools()).some((tool) => tool.name === "added"));
});

await client.close();
