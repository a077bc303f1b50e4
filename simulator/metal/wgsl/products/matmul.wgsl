// A product of two matrices in memory, with a bias for each column.

struct Layer {
    destination: Place,
    rows: u32,
    columns: u32,
    taps: u32,
    first_tap: u32,
    stop_tap: u32,
    matrices: u32,
    limits: vec2<f32>,
    offsets: vec2<i32>,
    bias: u32,
    // Whether sums start from the bias, or end with it.
    bias_last: u32,
    a: Place,
    b: Place,
}

fn bias_index(matrix: u32, row: u32, columns: vec4<u32>) -> vec4<u32> {
    return columns;
}

fn left_origins(matrix: u32, rows: vec4<u32>) -> vec4<u32> {
    return rows * layer.taps;
}

fn load_left(index: u32) -> Term {
    return term_of(load(layer.a, index, TERM_BYTES), layer.offsets.x);
}

fn right_origins(matrix: u32, columns: vec4<u32>) -> vec4<u32> {
    return columns;
}

fn load_right(columns: vec4<u32>, tap: u32) -> vec4<Term> {
    return load_terms(layer.b, tap * layer.columns + columns);
}
