# yaml-language-server: $schema=../schemas/policy.schema.json
# A Node application with a database on this machine, and a dev server that your browser can reach.
version: 1
presets: [explore, edit, git, node]

rules:
  - command: [npm, run, deploy]
    decision: deny
    reason: Deploys are made by people.

env:
  pass: [DATABASE_URL]

sandbox:
  network: ["localhost:5432"]
  listen: [3000]
  hide: ["*.pem"]
  protect: [".github/"]

limits:
  hand_off: 50s
  reply: 16KiB
  on_output_limit: truncate
  memory: 4GiB

audit:
  file: ~/.local/state/shellfence/audit.jsonl

examples:
  allow: [npm test, npm run dev]
  ask: [npm install]
  deny: [npm run deploy]
