// A plain MCP client for the peers benchmark. `benches/driver/scripted.rs` describes its orders.
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";

type Server = ChildProcessByStdio<Writable, Readable, null>;
type Result = { isError?: boolean; content: { text: string }[] };

function receive(server: Server): Promise<Result> {
  const pieces: Buffer[] = [];
  return new Promise((resolve) => {
    server.stdout.on("data", (piece: Buffer) => {
      pieces.push(piece);
      if (piece.at(-1) !== 10) return;
      server.stdout.removeAllListeners("data");
      resolve(JSON.parse(Buffer.concat(pieces).toString()).result);
    });
  });
}

async function exchange(server: Server, [message, ...rest]: object[]): Promise<Result> {
  server.stdin.write(`${JSON.stringify(message)}\n`);
  const result = message && "id" in message ? await receive(server) : { content: [] };
  return rest.length > 0 ? exchange(server, rest) : result;
}

async function stop(server: Server | undefined): Promise<void> {
  server?.stdin.end();
  if (server?.kill()) await once(server, "exit");
}

const [program = "", ...words] = process.argv.slice(2);
let running: Server | undefined;
for await (const line of createInterface(process.stdin)) {
  const messages: object[] = JSON.parse(line);
  if (messages.length === 0) {
    await stop(running);
    running = undefined;
    console.log("0 0");
    continue;
  }
  const started = performance.now();
  running ??= spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] });
  const result = await exchange(running, messages);
  const taken = performance.now() - started;
  if (result.isError) throw new Error(JSON.stringify(result));
  console.log(`${taken} ${result.content[0]?.text.trim().length ?? 0}`);
}
await stop(running);
