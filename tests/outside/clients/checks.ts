// What the TypeScript client and the Inspector must both be able to do. It runs in the server's workspace.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { CallToolResult, JsonSchemaType, Tool } from "@modelcontextprotocol/client";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/client/validators/ajv";

export const [era = "", server = ""] = process.argv.slice(2);
export const isHttp = server.startsWith("http://");
export const authorization = `Bearer ${process.env.MCP_SHELL_HTTP_TOKEN}`;
export const serverEnvironment = { MCP_SHELL_POLICY: "policy.toml", XDG_STATE_HOME: process.env.XDG_STATE_HOME ?? "" };

export type Json = Record<string, unknown>;

export interface Driver {
  listTools(): Promise<Tool[]>;
  callTool(name: string, values: Json): Promise<CallToolResult>;
}

export function structure(outcome: string, result: Json): Json {
  const fields = result.structuredContent as Json;
  assert.deepEqual([fields.outcome, result.isError], [outcome, outcome === "rejected"], JSON.stringify(result));
  return fields;
}

export async function testCalls(driver: Driver): Promise<void> {
  const tools = await driver.listTools();

  await test("tools are listed", () => {
    assert.deepEqual(tools.map((tool) => tool.name).toSorted(), ["nap", "shell_execute", "shell_job"]);
  });

  await test("a call returns its output", async () => {
    const result = await driver.callTool("shell_execute", { line: "echo héllo | cat" });
    assert.equal(structure("exited", result).stdout, "héllo\n");
    assert.deepEqual(result.content, [{ type: "text", text: "héllo\n" }]);
  });

  await test("a refusal fits the output schema", async () => {
    const refusal = structure("rejected", await driver.callTool("shell_execute", { line: "rm policy.toml" }));
    assert.match(String(refusal.error), /rm/);
    // The client applies its validator by itself only on success.
    const schema = tools.find((tool) => tool.name === "shell_execute")?.outputSchema as JsonSchemaType;
    const validate = new AjvJsonSchemaValidator().getValidator(schema);
    assert.deepEqual([validate(refusal).valid, validate({}).valid], [true, false]);
  });
}

export async function testJobs(driver: Driver): Promise<void> {
  await test("a background job is awaited", async () => {
    const started = await driver.callTool("shell_execute", { line: "sleep 0.3 && echo done", background: true });
    const ended = await driver.callTool("shell_job", { action: "wait", id: structure("running", started).jobId });
    assert.equal(structure("exited", ended).stdout, "done\n");
  });
}
