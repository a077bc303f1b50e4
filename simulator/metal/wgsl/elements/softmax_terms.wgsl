// The numerators of a softmax, from each row's maximum.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    maxima: Place,
    row_length: u32,
    beta: f32,
}

fn element(index: u32) -> u32 {
    let shifted = load_float(layer.source, index) - load_float(layer.maxima, index / layer.row_length);
    return bitcast<u32>(exponential(exact_multiply(shifted, layer.beta)));
}
