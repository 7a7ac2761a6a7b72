//! Counting runs of tokens.

use std::collections::BTreeMap;

use super::heap::position_of;
use super::prelude::*;
use super::routines::{TensorType, routine};

operators! {
    /// Counts the n-grams of a pool in each row of integer tokens, with up to `max_skip_count` between their members.
    TfIdfVectorizer {
        mode: Weighting,
        min_gram_length: i64,
        max_gram_length: i64,
        max_skip_count: i64,
        pool_int64s: Vec<i64>,
        ngram_counts: Vec<i64>,
        ngram_indexes: Vec<i64>,
        weights: Vec<f32> = Vec::new(),
    }
}

choices! {
    /// Whether the result is the count, the weight of what occurs at all, or their product.
    Weighting { Count = "TF", Weight = "IDF", Product = "TFIDF" }
}

/// The n-grams as a tree of prefixes, whose root is node 0.
struct Trie {
    /// The distinct tokens, sorted.
    tokens: Vec<i64>,
    /// The child for each `node * (tokens.len() + 1) + position of the token`.
    edges: BTreeMap<i64, i64>,
    /// For each node, the column that counts it, or -1.
    columns: Vec<i64>,
    depth: usize,
}

impl TfIdfVectorizer {
    fn trie(&self) -> Result<Trie> {
        let pool = &self.pool_int64s;
        let tokens = pool.iter().copied().sorted().dedup().collect();
        let mut trie = Trie { tokens, edges: BTreeMap::new(), columns: vec![-1], depth: 0 };
        let mut columns = self.ngram_indexes.iter();
        let starts = self.ngram_counts.iter().map(|&start| start as usize).chain([pool.len()]);
        for ((start, end), length) in starts.tuple_windows().zip(1usize..) {
            let grams = pool.get(start..end).filter(|grams| grams.len().is_multiple_of(length));
            for gram in grams.ok_or_else(|| invalid!("ngram_counts does not divide the pool"))?.chunks(length) {
                let column = columns.next().filter(|&&column| column >= 0);
                let column = *column.ok_or_else(|| invalid!("ngram_indexes needs a column for each n-gram"))?;
                if (self.min_gram_length..=self.max_gram_length).contains(&(length as i64)) {
                    trie.insert(gram, column);
                }
            }
        }
        Ok(trie)
    }
}

impl Trie {
    fn insert(&mut self, gram: &[i64], column: i64) {
        let mut node = 0;
        for token in gram {
            let edge = node * (self.tokens.len() as i64 + 1) + self.tokens.partition_point(|t| t < token) as i64;
            node = *self.edges.entry(edge).or_insert(self.columns.len() as i64);
            self.columns.resize(self.edges.len() + 1, -1);
        }
        self.columns[node as usize] = column;
        self.depth = self.depth.max(gram.len());
    }

    /// The counts `[.., width]` of each row of tokens.
    fn count(&self, b: &mut Builder, x: &Array, width: &Dim, max_skip: i64) -> Result<Array> {
        let (edges, mut children): (Vec<i64>, Vec<i64>) = self.edges.iter().unzip();
        // A missing edge leads to a node that has neither edges nor a column.
        children.push(self.columns.len() as i64);
        let tables = [&self.tokens, &edges, &children, &[&self.columns[..], &[-1]].concat()];
        let [tokens, edges, children, columns] = tables.map(|table| b.constant(Tensor::vector(table)));
        let (rows, length) = x.shape().split_at(x.rank() - 1);
        let operands = [x, &tokens, &edges, &children, &columns];
        let result = TensorType::new(DType::F32, replaced(x.shape(), rows.len(), width));
        let [counts] = routine(b, "count_ngrams", operands, [result], |f, operands, [counts]| {
            let [x, tokens, edges, children, columns] = operands;
            f.each_shared(rows.iter().product::<Dim>(), &length[0] * 128, |row| {
                let (length, width) = (f.size(&length[0]), f.size(width));
                let (x, counts) = (x.skip(row * length), counts.skip(row * width));
                f.each(width, |column| counts.set(column, 0));
                f.each(length.min(max_skip) + 1, |skip| {
                    f.each(length, |start| {
                        let members = (length - start).div_ceil(skip + 1).min(self.depth);
                        f.fold(members, f.size(0), |member, node| {
                            let token = position_of(f, tokens, self.tokens.len(), x.get(start + member * (skip + 1)));
                            let edge = node * (self.tokens.len() + 1) + token;
                            let node = children.get(position_of(f, edges, self.edges.len(), edge));
                            let (column, is_new) = (columns.get(node), member.gt(0) | skip.eq(0));
                            f.code().when(column.ge(0) & is_new, || counts.update(column, |count| count + 1));
                            node
                        });
                    });
                });
            });
        })?;
        Ok(counts)
    }
}

impl Expand for TfIdfVectorizer {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        ensure!(x.dtype().is_integer() && matches!(x.rank(), 1 | 2), "{} must be rows of integers", x.ty());
        ensure!(self.max_skip_count >= 0, "max_skip_count is negative");
        let width = Dim::from(self.ngram_indexes.iter().max().map_or(0, |last| last.saturating_add(1)));
        let tokens = b.cast(&x, DType::I64)?;
        let mut counts = self.trie()?.count(b, &tokens, &width, self.max_skip_count)?;
        if self.mode == Weighting::Weight {
            counts = b.map([&counts], |[count]| count.min(1))?;
        }
        if self.mode == Weighting::Count || self.weights.is_empty() {
            return Ok(counts.into());
        }
        let weights = b.constant(Tensor::vector(&self.weights));
        b.require_shape(&weights, &[width], "the weights")?;
        Ok(b.map([&counts, &weights], |[count, weight]| count * weight)?.into())
    }
}
