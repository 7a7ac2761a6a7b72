// Loads and runs a model that kiln compiled. This file is generated.

const PAGE = 65536;
const ALIGNMENT = 64;
const ERROR_MEMORY = 7;

export class KilnError extends Error {
  name = "KilnError";

  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The free part of a module's memory, given out first fit. */
class Heap {
  #blocks = [];

  constructor({ memory, __heap_base }) {
    this.memory = memory;
    this.base = Math.ceil((__heap_base.value >>> 0) / ALIGNMENT) * ALIGNMENT;
  }

  /** An address, or 0 if the memory cannot grow. */
  allocate(bytes) {
    const size = Math.ceil(Math.max(bytes, 1) / ALIGNMENT) * ALIGNMENT;
    let [start, position] = [this.base, 0];
    while (position < this.#blocks.length && start + size > this.#blocks[position].start) {
      start = this.#blocks[position++].end;
    }
    const lacking = Math.ceil((start + size - this.memory.buffer.byteLength) / PAGE);
    try {
      if (lacking > 0) this.memory.grow(lacking);
    } catch {
      return 0;
    }
    this.#blocks.splice(position, 0, { start, end: start + size });
    return start;
  }

  release(address) {
    this.#blocks = this.#blocks.filter((block) => block.start !== address);
  }
}

class Model {
  #heap;
  #exports;
  #context;
  /** The `kiln_tensor`s of the inputs, and then of the outputs. */
  #tensors;
  #buffers = MODEL.inputs.map(() => ({ address: 0, capacity: -1 }));
  #cachedView;

  constructor(exports, heap) {
    const own = Object.entries(exports).filter(([name]) => name.startsWith(`${MODEL.prefix}_`));
    this.#exports = Object.fromEntries(own.map(([name, entry]) => [name.slice(MODEL.prefix.length + 1), entry]));
    if (!this.#exports.kiln_descriptor) throw new TypeError(`the module is not the model ${MODEL.prefix}`);
    this.#heap = heap;
    this.#tensors = this.#allocate((MODEL.inputs.length + MODEL.outputs.length) * MODEL.layout.size);
    const status = this.#exports.create(this.#tensors, 1);
    if (status !== 0) throw new KilnError(status, "cannot allocate a context");
    this.#context = this.#view.getUint32(this.#tensors, true);
  }

  get descriptor() {
    return JSON.parse(this.#text(this.#exports.kiln_descriptor()));
  }

  run(inputs) {
    const unknown = Object.keys(inputs).find((name) => !MODEL.inputs.some((input) => input.name === name));
    if (unknown !== undefined) throw new TypeError(`the model has no input ${JSON.stringify(unknown)}`);
    MODEL.inputs.forEach(({ name }, position) => {
      this.#write(position, Object.hasOwn(inputs, name) ? inputs[name] : undefined);
    });
    const output = (position) => this.#tensors + (MODEL.inputs.length + position) * MODEL.layout.size;
    MODEL.outputs.forEach((_, position) => this.#view.setUint32(output(position), 0, true));

    this.#check(this.#exports.run_tensors(this.#context, this.#tensors, output(0)));
    return Object.fromEntries(MODEL.outputs.map((port, position) => [port.name, this.#read(port, output(position))]));
  }

  reset() {
    this.#exports.reset?.(this.#context);
  }

  truncate(length) {
    if (!this.#exports.truncate) throw new TypeError("the model has no state that can be truncated");
    this.#check(this.#exports.truncate(this.#context, BigInt(length)));
  }

  #check(status) {
    if (status !== 0) throw new KilnError(status, this.#text(this.#exports.error(this.#context)));
  }

  #write(position, tensor) {
    const [port, buffer, { layout }] = [MODEL.inputs[position], this.#buffers[position], MODEL];
    const at = this.#tensors + position * layout.size;
    const refuse = (problem) => new TypeError(`input ${JSON.stringify(port.name)} ${problem}`);
    if (tensor === undefined && port.hasDefault) return this.#view.setUint32(at, 0, true);
    if (tensor === undefined) throw refuse("is missing");
    const { data, shape = port.fixed } = tensor;
    if (data?.[Symbol.toStringTag] !== port.array) throw refuse(`must have a ${port.array} as its data`);
    if (shape?.length !== port.rank || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
      throw refuse(`must have a shape of ${port.rank} sizes`);
    }
    if (data.length !== count(shape)) throw refuse(`has ${data.length} elements, but the shape [${shape}]`);

    if (buffer.capacity < data.byteLength) {
      this.#heap.release(buffer.address);
      Object.assign(buffer, { address: 0, capacity: -1 });
      Object.assign(buffer, { address: this.#allocate(data.byteLength), capacity: data.byteLength });
    }
    const view = this.#view;
    new globalThis[port.array](view.buffer, buffer.address, data.length).set(data);
    view.setUint32(at, buffer.address, true);
    view.setInt32(at + layout.dtype, port.dtype, true);
    view.setInt32(at + layout.rank, port.rank, true);
    shape.forEach((size, axis) => view.setBigInt64(at + layout.shape + 8 * axis, BigInt(size), true));
  }

  #read(port, at) {
    const [view, shape] = [this.#view, []];
    for (let axis = 0; axis < port.rank; axis++) {
      shape.push(Number(view.getBigInt64(at + MODEL.layout.shape + 8 * axis, true)));
    }
    return { data: new globalThis[port.array](view.buffer, view.getUint32(at, true), count(shape)).slice(), shape };
  }

  #allocate(bytes) {
    const address = this.#heap.allocate(bytes);
    if (address === 0) throw new KilnError(ERROR_MEMORY, `cannot allocate ${bytes} bytes`);
    return address;
  }

  #text(address) {
    const bytes = new Uint8Array(this.#view.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  /** Growing the memory replaces its buffer. */
  get #view() {
    const { buffer } = this.#heap.memory;
    if (this.#cachedView?.buffer !== buffer) this.#cachedView = new DataView(buffer);
    return this.#cachedView;
  }
}

function count(shape) {
  return shape.reduce((product, size) => product * size, 1);
}

async function download(location) {
  if (String(location).startsWith("file:")) {
    // A name in a variable keeps bundlers for browsers from looking for it.
    const files = "node:fs/promises";
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ files)).readFile(new URL(location));
  }
  const response = await fetch(location);
  if (!response.ok) throw new Error(`cannot fetch ${location}: status ${response.status}`);
  return response.arrayBuffer();
}

export async function load(source = moduleUrl()) {
  const bytes = typeof source === "string" || source instanceof URL ? await download(source) : source;
  const env = {
    aligned_alloc: (_alignment, size) => heap.allocate(Number(size)),
    free: (address) => heap.release(address >>> 0),
  };
  const { exports } = (await WebAssembly.instantiate(bytes, { env })).instance;
  const heap = new Heap(exports);
  return new Model(exports, heap);
}
