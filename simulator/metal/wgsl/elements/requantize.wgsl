// The 32-bit sums of a quantized convolution or matrix product, to codes.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    scaling: vec3<i32>,
}

fn element(index: u32) -> u32 {
    return rescale_to_byte(bitcast<i32>(load(layer.source, index, 4u)), layer.scaling);
}
