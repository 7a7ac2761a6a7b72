// Times both engines on what web.py put beside this file. Logs their milliseconds and the distance of their outputs.
import { load } from "./model.mjs";

const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array, uint8: Uint8Array, bool: Uint8Array };
const [ROUNDS, ROUND_MS, LEAST_SAMPLES, SAMPLE_MS] = [2, 750, 3, 2];
const inNode = "process" in globalThis;

async function read(name) {
  const url = new URL(name, import.meta.url);
  const bytes = inNode ? (await import("node:fs/promises")).readFile(url) : (await fetch(url)).arrayBuffer();
  return new Uint8Array(await bytes);
}

/** A sample is of enough calls for a coarse clock. */
async function medianMs(call) {
  const samples = [];
  for (const end = performance.now() + ROUND_MS; samples.length < LEAST_SAMPLES || performance.now() < end; ) {
    let [start, calls] = [performance.now(), 0];
    for (; performance.now() - start < SAMPLE_MS; calls++) await call();
    samples.push((performance.now() - start) / calls);
  }
  return samples.sort((a, b) => a - b)[samples.length >> 1];
}

function distance(found, expected) {
  const norm = (element) => Math.sqrt(expected.reduce((sum, _, at) => sum + Number(element(at)) ** 2, 0));
  return norm((at) => found[at] - expected[at]) / (norm((at) => expected[at]) || 1);
}

const ort = await import(inNode ? "./ort/ort.node.min.mjs" : "./ort/ort.wasm.min.mjs");
ort.env.wasm.numThreads = 1;
const [model, session] = [await load(), await ort.InferenceSession.create(await read("model.onnx"))];
const [inputs, feeds] = [{}, {}];
const ports = JSON.parse(new TextDecoder().decode(await read("inputs.json")));
for (const [position, { name, dtype, shape }] of ports.entries()) {
  inputs[name] = { data: new ARRAYS[dtype]((await read(`input${position}`)).buffer), shape };
  feeds[name] = new ort.Tensor(dtype, inputs[name].data, shape);
}

const engines = [() => model.run(inputs), () => session.run(feeds)];
const [ours, theirs] = [engines[0](), await engines[1]()];
const best = [Infinity, Infinity];
for (let round = 0; round < ROUNDS; round++) {
  for (const [which, call] of engines.entries()) best[which] = Math.min(best[which], await medianMs(call));
}
const distances = Object.keys(theirs).map((name) => distance(ours[name].data, theirs[name].data));
console.log(JSON.stringify([...best, Math.max(...distances)]));
