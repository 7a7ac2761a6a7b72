//! Operators that repeat elements or move them in a regular pattern.

use super::prelude::*;

operators! {
    /// Repeats a tensor along each axis.
    Tile {}
    /// Moves channels into square blocks of pixels.
    DepthToSpace { blocks: Blocks }
    /// Moves square blocks of pixels into channels.
    SpaceToDepth { blocks: Blocks }
    /// The attributes that relate channels to blocks of pixels.
    Blocks { blocksize: i64, mode: BlockOrder = BlockOrder::PixelFirst }
    /// Reverses the start of each sequence in a batch.
    ReverseSequence { batch_axis: i64 = 1, time_axis: i64 = 0 }
}

choices! {
    /// What varies slowest along the channels of a tensor that holds [`Blocks`].
    BlockOrder { PixelFirst = "DCR", ChannelFirst = "CRD" }
}

impl Expand for Tile {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, repeats] = call.inputs()?;
        let repeats = b.sizes(&repeats, "repeats")?;
        ensure!(repeats.len() == x.rank(), "repeats must have {} entries, not {}", x.rank(), repeats.len());
        let least = |size: &Dim| size.interval().0;
        let fits = x.shape().iter().zip(&repeats).all(|(a, b)| least(a).saturating_mul(least(b)) <= Dim::LIMIT.into());
        ensure!(fits, "{} repeated {} times has more than 2^47 elements", x.ty(), repr(&repeats));
        let shape: Shape = x.shape().iter().zip(&repeats).map(|(size, repeats)| size * repeats).collect();
        Ok(b.compute(shape, |i| x.at(&i.iter().zip(x.shape().iter()).map(|(at, size)| at.modulo(size)).collect_vec()))?
            .into())
    }
}

impl Blocks {
    /// The side of a block, and the sizes of the batch, channels, rows and columns.
    fn check<'x>(&self, x: &'x Array) -> Result<(Dim, &'x [Dim; 4])> {
        ensure!((1..1 << 16).contains(&self.blocksize), "blocksize cannot be {}", self.blocksize);
        let sizes = x.shape()[..].try_into().map_err(|_| invalid!("{} must have 4 axes", x.ty()))?;
        Ok((self.blocksize.into(), sizes))
    }

    /// A channel and a pixel's row and column in its block, in the order that they have in the deep tensor's channels.
    fn ordered(&self, channel: Dim, row: Dim, column: Dim) -> [Dim; 3] {
        match self.mode {
            BlockOrder::PixelFirst => [row, column, channel],
            BlockOrder::ChannelFirst => [channel, row, column],
        }
    }
}

impl Expand for DepthToSpace {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let (side, [batch, depth, rows, columns]) = self.blocks.check(&x)?;
        let channels = b.exact_quotient(depth, &side * &side, "the channels do not fill whole blocks")?;
        let parts = Shape::from(self.blocks.ordered(channels.clone(), side.clone(), side.clone()));
        let moved = b.compute([batch.clone(), channels, rows * &side, columns * &side], |i| {
            let deep = parts.offset(&self.blocks.ordered(i[1].clone(), i[2].modulo(&side), i[3].modulo(&side)));
            x.at(&[i[0].clone(), deep, i[2].div_floor(&side), i[3].div_floor(&side)])
        });
        Ok(moved?.into())
    }
}

impl Expand for SpaceToDepth {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let (side, [batch, channels, rows, columns]) = self.blocks.check(&x)?;
        let rows = b.exact_quotient(rows, &side, "the rows do not divide into blocks")?;
        let columns = b.exact_quotient(columns, &side, "the columns do not divide into blocks")?;
        let parts = Shape::from(self.blocks.ordered(channels.clone(), side.clone(), side.clone()));
        let moved = b.compute([batch.clone(), parts.count(), rows, columns], |i| {
            let part = parts.index(&i[1]);
            let (channel, row, column) = match self.blocks.mode {
                BlockOrder::PixelFirst => (&part[2], &part[0], &part[1]),
                BlockOrder::ChannelFirst => (&part[0], &part[1], &part[2]),
            };
            x.at(&[i[0].clone(), channel.clone(), &i[2] * &side + row, &i[3] * &side + column])
        });
        Ok(moved?.into())
    }
}

impl Expand for ReverseSequence {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [x, lengths] = call.inputs()?;
        let axes = axes(&[self.batch_axis, self.time_axis], x.rank())?;
        let (batch, time) = (axes[0], axes[1]);
        b.require_shape(&lengths, &x.shape()[batch..=batch], "sequence_lens")?;
        Ok(reverse_each(b, &x, &lengths, batch, time)?.into())
    }
}

/// Reverses each entry of the axis `batch` along the axis `time`, up to its length.
pub(crate) fn reverse_each(b: &mut Builder, x: &Array, lengths: &Array, batch: usize, time: usize) -> Result<Array> {
    b.compute(x.shape(), |i| {
        let (length, step) = (lengths.at(&i[batch..=batch]).cast(DType::I64), Expr::index(&i[time]));
        let source = (step.lt(&length) | length.lt(0)).select(length - 1 - &step, step);
        Expr::lookup(source, &x.shape()[time], |source| x.at(&replaced(i, time, source)))
    })
}
