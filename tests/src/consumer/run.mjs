// What run.c is for WebAssembly.
import { readFileSync, writeFileSync } from "node:fs";

import { load } from "./model.mjs";

const ARRAYS = { float: "Float32", double: "Float64", bool: "Uint8", int64: "BigInt64", uint64: "BigUint64" };

/** Narrow floats are unsigned integers. */
function arrayFor(dtype) {
  const bits = Math.max(dtype.match(/\d+/)?.[0], 8);
  return globalThis[`${ARRAYS[dtype] ?? (dtype.startsWith("int") ? "Int" : "Uint") + bits}Array`];
}

const request = new Uint8Array(readFileSync("inputs")).buffer;
let position = 0;
const readBytes = (count) => request.slice(position, (position += count));
const readNumber = () => Number(new BigInt64Array(readBytes(8))[0]);

const model = await load();
const { descriptor } = model;
const inputs = {};
for (const { name, dtype } of descriptor.inputs) {
  const bytes = readNumber();
  if (bytes < 0) continue;
  const [_code, rank] = [readNumber(), readNumber()];
  inputs[name] = { shape: Array.from({ length: rank }, readNumber), data: new (arrayFor(dtype))(readBytes(bytes)) };
}

const outputs = model.run(inputs);
const reply = descriptor.outputs.flatMap(({ name }) => {
  const { data, shape } = outputs[name];
  return [BigInt64Array.from([shape.length, ...shape], BigInt), data];
});
writeFileSync("outputs", Buffer.concat(reply.map((array) => Buffer.from(array.buffer))));
console.log(JSON.stringify(descriptor));
