"""Scores a data set on a Ray cluster, with a session on each of its cores."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray.util import ActorPool

import kiln

Columns = dict[str, NDArray[Any]]


class Scorer:
    """An actor, so that each worker unpickles the session once and not for every batch."""

    def __init__(self, session: kiln.InferenceSession) -> None:
        self.session = session

    def score(self, batch: Columns) -> list[Any]:
        return self.session.run(None, batch)


def score(session: kiln.InferenceSession, data: Columns, batch_size: int) -> Columns:
    """The model's outputs for every row of the data, in order."""
    shared, actor = ray.put(session), ray.remote(num_cpus=1)(Scorer)
    pool = ActorPool([actor.remote(shared) for _ in range(int(ray.cluster_resources()["CPU"]))])
    starts = range(0, len(next(iter(data.values()))), batch_size)
    batches = [{name: column[start : start + batch_size] for name, column in data.items()} for start in starts]
    results = list(pool.map(lambda scorer, batch: scorer.score.remote(batch), batches))
    names = [output.name for output in session.get_outputs()]
    return {name: np.concatenate(parts) for name, parts in zip(names, zip(*results, strict=True), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, help="a .npz file with an array for each input, whose first axis is rows")
    parser.add_argument("outputs", type=Path, help="the .npz file to write")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--address", default="auto", help="a running cluster, whose machines have kiln installed")
    options = parser.parse_args()

    session = kiln.InferenceSession(options.model, threads=1)
    ray.init(options.address)
    scores: dict[str, Any] = score(session, dict(np.load(options.inputs)), options.batch_size)
    np.savez(options.outputs, **scores)


if __name__ == "__main__":
    main()
