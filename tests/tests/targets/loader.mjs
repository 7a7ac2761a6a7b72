// What callers of the loader get, for good and bad arguments. It runs in Node and in browsers.
import { KilnError, load } from "./model.mjs";

function same(found, expected) {
  if (String(found) !== String(expected)) throw new Error(`${found} is not ${expected}`);
}

function refusal(call) {
  try {
    call();
  } catch (error) {
    return error;
  }
  throw new Error(`${call} did not throw`);
}

const [model, other] = [await load(), await load(new URL("model.wasm", import.meta.url))];
const vector = (data) => ({ data, shape: [data.length] });
const x = vector(Float32Array.of(1, 2, 3));
const inputs = (changes) => ({ ["__proto__"]: x, "*/ at": vector(BigInt64Array.of(2n, 0n)), ...changes });

const { y } = model.run(inputs());
same([y.shape, y.data], [2, 6, 2]);
same(other.run(inputs({ scale: { data: Float32Array.of(10) } })).y.data, [30, 10]);
same(model.descriptor.outputs[0].name, "y");

// The memory grows, and earlier outputs stay the caller's.
const many = vector(new BigInt64Array(3_000_000).fill(1n));
same(model.run(inputs({ "*/ at": many })).y.data.at(-1), 4);
same(model.run(inputs({ "*/ at": vector(new BigInt64Array(0)) })).y.shape, [0]);
same(y.data, [6, 2]);

for (const [changes, message] of [
  [{ "*/ at": undefined }, 'input "*/ at" is missing'],
  [{ z: x }, 'the model has no input "z"'],
  [{ "*/ at": x }, 'input "*/ at" must have a BigInt64Array as its data'],
  [{ ["__proto__"]: { data: x.data } }, 'input "__proto__" must have a shape of 1 sizes'],
  [{ ["__proto__"]: { ...x, shape: [4] } }, 'input "__proto__" has 3 elements, but the shape [4]'],
]) {
  same(refusal(() => model.run(inputs(changes))), `TypeError: ${message}`);
}
const outOfRange = refusal(() => model.run(inputs({ "*/ at": vector(BigInt64Array.of(3n)) })));
same([outOfRange instanceof KilnError, outOfRange.status], [true, 5]);
const tooLarge = refusal(() => model.run(inputs({ size: { data: BigInt64Array.of(1n << 31n) } })));
same(tooLarge, "KilnError: cannot allocate 8589934592 bytes");
same(model.run(inputs()).y.data, [6, 2]);
console.log("the loader works");
