// Adds the bearer token, which the suite cannot send. Host and Origin pass unchanged, since the suite tests them.
// Usage: proxy.ts URL

import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";

const server = new URL(process.argv[2] ?? "");
const authorization = ["Authorization", `Bearer ${process.env.MCP_SHELL_HTTP_TOKEN}`];

const proxy = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, ...authorization];
  const forwarded = request(server, { method: incoming.method, path: incoming.url, headers }, (response) => {
    outgoing.writeHead(response.statusCode ?? 502, response.rawHeaders).flushHeaders();
    pipeline(response, outgoing, () => {});
  });
  // A closed stream is how a client cancels, so it must reach the server.
  outgoing.on("close", () => forwarded.destroy());
  forwarded.on("error", () => outgoing.destroy());
  incoming.pipe(forwarded);
});

proxy.listen(0, "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${(proxy.address() as AddressInfo).port}${server.pathname}`);
});
