// Runs a JavaScript module in headless Chromium, and prints what it logs: node browse.mjs FOLDER SCRIPT
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { text } from "node:stream/consumers";

const [folder, script] = process.argv.slice(2);
const TYPES = { ".mjs": "text/javascript", ".wasm": "application/wasm" };
const PATIENCE_MS = 600_000;
const PAGE = `<script type="module">
  const lines = [];
  console.log = (line) => lines.push(line + "\\n");
  import(${JSON.stringify(`./${script}`)}).then(
    () => fetch("/done", { method: "POST", body: lines.join("") }),
    (error) => fetch("/failed", { method: "POST", body: error.stack }),
  );
</script>`;

const server = createServer(async (request, response) => {
  // Isolation gives the page a precise clock, and threads.
  response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
  response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
  const { pathname } = new URL(request.url, "http://localhost");
  if (request.method === "POST") return server.emit("report", pathname === "/done", await text(request));
  if (pathname === "/") return response.setHeader("Content-Type", "text/html").end(PAGE);
  response.setHeader("Content-Type", TYPES[extname(pathname)] ?? "application/octet-stream");
  readFile(join(folder, pathname)).then(
    (bytes) => response.end(bytes),
    () => response.writeHead(404).end(),
  );
});
await once(server.listen(0, "127.0.0.1"), "listening");

const profile = await mkdtemp(join(tmpdir(), "kiln-chromium-"));
const flags = ["headless", "no-first-run", `user-data-dir=${profile}`];
flags.push(...["gpu", "quic", "sync", "background-networking", "component-update"].map((part) => `disable-${part}`));
if (process.getuid?.() === 0) flags.push("no-sandbox");
const url = `http://127.0.0.1:${server.address().port}/`;
const options = flags.map((flag) => `--${flag}`);
const browser = spawn("chromium", [...options, url], { stdio: "ignore", timeout: PATIENCE_MS });
const ended = once(browser, "exit").then(() => [false, "Chromium ended before the script did\n"]);

const [succeeded, report] = await Promise.race([once(server, "report"), ended]);
browser.kill();
await ended;
await rm(profile, { recursive: true, force: true, maxRetries: 5 });
(succeeded ? process.stdout : process.stderr).write(report, () => process.exit(succeeded ? 0 : 1));
