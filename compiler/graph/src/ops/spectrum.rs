//! The fixed weights of spectral analysis: windows and mel filters.

use std::f64::consts::TAU;

use super::prelude::*;

operators! {
    /// The attributes of a window that is a sum of cosines. A periodic one leaves out the last point of the period.
    Cosines { periodic: bool = true, output_datatype: DType = DType::F32 }
    /// Hann's window.
    HannWindow { cosines: Cosines }
    /// Hamming's window. Before opset 29 its coefficients are 25/46 and 21/46.
    HammingWindow { cosines: Cosines, alpha: Option<f32>, beta: Option<f32> }
    /// Blackman's window.
    BlackmanWindow { cosines: Cosines }
    /// The matrix that takes a spectrum to triangular bands, evenly spaced in mels.
    MelWeightMatrix { output_datatype: DType = DType::F32 }
}

impl Cosines {
    /// The window with this weight for each harmonic, from the constant one on.
    fn window(&self, b: &mut Builder, call: &Call, weights: &[f64]) -> Result<Results> {
        let size = only_size(b, &call.input(0)?, "the size")?;
        let period = number(&size - i64::from(!self.periodic), DType::F64);
        let window = b.compute([size], |i| {
            let angle = number(&i[0], DType::F64) * TAU / period;
            let harmonics = weights[1..].iter().zip(1i64..).map(|(&weight, order)| (&angle * order).cos() * weight);
            harmonics.fold(angle.like(weights[0]), |sum, term| sum + term).cast(self.output_datatype)
        });
        Ok(window?.into())
    }
}

impl Expand for HannWindow {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.cosines.window(b, call, &[0.5, -0.5])
    }
}

impl Expand for HammingWindow {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (alpha, beta) = if call.opset >= 29 { (0.54, 0.46) } else { (25.0 / 46.0, 21.0 / 46.0) };
        self.cosines.window(b, call, &[self.alpha.map_or(alpha, f64::from), -self.beta.map_or(beta, f64::from)])
    }
}

impl Expand for BlackmanWindow {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        self.cosines.window(b, call, &[0.42, -0.5, 0.08])
    }
}

impl Expand for MelWeightMatrix {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        /// The frequency in hertz above which the mel scale is logarithmic.
        const KNEE: f64 = 700.0;
        let [bands, length, rate, lower, upper] = call.inputs()?;
        let (bands, length) = (only_size(b, &bands, "num_mel_bins")?, only_size(b, &length, "dft_length")?);
        let mut scalar = |array: &Array, what| b.only_element(array, what).map(|element| element.cast(DType::F64));
        let rate = scalar(&rate, "sample_rate")?;
        let lower = (scalar(&lower, "lower_edge_hertz")? / KNEE).log1p();
        let upper = (scalar(&upper, "upper_edge_hertz")? / KNEE).log1p();
        let real = |dim: Dim| number(dim, DType::F64);
        let corners = b.compute([&bands + 2], |i| {
            let hertz = (real(i[0].clone()) * (upper - &lower) / real(&bands + 2) + lower).expm1() * KNEE;
            (hertz * real(&length + 1) / rate).floor()
        })?;
        let weights = b.compute([length.div_floor(2) + 1, bands], |i| {
            let (bin, [left, peak, right]) = (real(i[0].clone()), [0, 1, 2].map(|k| corners.at(&[&i[1] + k])));
            let slope = bin.lt(&peak).select((&bin - &left) / (&peak - &left), (&right - &bin) / (&right - &peak));
            let weight = (bin.gt(left) & bin.lt(right)).select(slope, 0);
            bin.differs(peak).select(weight, 1).cast(self.output_datatype)
        });
        Ok(weights?.into())
    }
}
