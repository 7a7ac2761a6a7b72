// The types of a model that kiln compiled. This file is generated.

/** A dense row-major tensor. */
export interface Tensor<Data> {
  data: Data;
  shape: readonly number[];
}

/** An input whose shape is fixed, and so may be left out. */
export interface FixedTensor<Data> {
  data: Data;
  shape?: readonly number[];
}

/** A run that the model refused. */
export declare class KilnError extends Error {
  /** The code that the C API would return. */
  readonly status: number;
}

/** A model with its own memory. */
export interface Model {
  /** The signature, the labels of classes and the kernels. */
  readonly descriptor: Record<string, unknown>;
  /** Runs the model on the calling thread. The outputs are the caller's to keep. */
  run(inputs: Inputs): Outputs;
  /** Takes the state, if it was compiled with any, back to its start. */
  reset(): void;
  /** Keeps only the first entries of a state that grows in place. */
  truncate(length: number): void;
}

/** Loads the module at a URL or in some bytes, or else the one beside this file. */
export declare function load(source?: string | URL | BufferSource): Promise<Model>;
