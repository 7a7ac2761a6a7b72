//! Recurrent layers.

use super::*;

#[test]
fn each_entry_of_a_batch_runs_to_its_own_length_in_both_directions() {
    // With these weights the state is the sum of the inputs so far.
    let mut context = context(
        "g (float[t, 2, 1] x, int32[2] lengths) => (float[t, 2, 2, 1] y, float[2, 2, 1] last)
        <float[2, 1, 1] ones = {1, 1}> {
            y, last = RNN<hidden_size = 1, direction = \"bidirectional\", activations = [\"Relu\", \"Relu\"]>(
                x, ones, ones, , lengths)
        }",
    );
    let x = floats(&[3, 2, 1], &[1.0, 10.0, 2.0, 20.0, 3.0, 30.0]);
    let every = [1.0, 10.0, 6.0, 30.0, 3.0, 30.0, 5.0, 20.0, 6.0, 0.0, 3.0, 0.0];
    let expected = [floats(&[3, 2, 2, 1], &every), floats(&[2, 2, 1], &[6.0, 30.0, 6.0, 30.0])];
    assert_eq!(context.run(&[x, Tensor::vector(&[3i32, 2]).into()]).unwrap(), expected);
}

#[test]
fn an_lstm_matches_its_equations_with_and_without_a_loop() {
    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    for inputs in [&[0.5f32][..], &[0.5, -1.0, 2.0]] {
        let mut context = context(&format!(
            "g (float[{}, 1, 1] x) => (float[1, 1, 1] h, float[1, 1, 1] c)
            <float[1, 4, 1] w = {{1, 2, 3, 4}}, float[1, 4, 1] r = {{-1, 1, -2, 2}}> {{
                \"\", h, c = LSTM<hidden_size = 1>(x, w, r)
            }}",
            inputs.len()
        ));
        let (h, c) = inputs.iter().fold((0.0, 0.0), |(h, c): (f32, f32), x| {
            let c = sigmoid(3.0 * x - 2.0 * h) * c + sigmoid(x - h) * (4.0 * x + 2.0 * h).tanh();
            (sigmoid(2.0 * x + h) * c.tanh(), c)
        });
        for (output, expected) in context.run(&[floats(&[inputs.len(), 1, 1], inputs)]).unwrap().iter().zip([h, c]) {
            let found = output.as_tensor().unwrap().elements::<f32>().unwrap()[0];
            assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
        }
    }
}
