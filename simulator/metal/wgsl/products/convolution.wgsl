// A convolution as a product: for each image and group, output channels by taps, times taps by pixels.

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
    source: Place,
    weights: u32,
    groups: u32,
    source_size: vec2<u32>,
    out_width: u32,
    window: vec2<u32>,
    strides: vec2<u32>,
    dilations: vec2<u32>,
    before: vec2<i32>,
}

// Then `strides` spread the source out, and the weights come flipped.
override TRANSPOSED: bool;

fn channel_of(matrix: u32, rows: vec4<u32>) -> vec4<u32> {
    return matrix % layer.groups * layer.rows + rows;
}

fn bias_index(matrix: u32, row: u32, columns: vec4<u32>) -> vec4<u32> {
    return channel_of(matrix, vec4(row));
}

// Where the weights of four rows start.
fn left_origins(matrix: u32, rows: vec4<u32>) -> vec4<u32> {
    return channel_of(matrix, rows) * layer.taps;
}

fn load_left(index: u32) -> Term {
    let bits = select(tables[layer.weights + index * TERM_BYTES / 4u], table_byte(layer.weights, index), TERM_BYTES == 1u);
    return term_of(bits, layer.offsets.x);
}

// The first source channel of four pixels, and the corners of their windows.
struct RightOrigins { channel: u32, y: vec4<i32>, x: vec4<i32> }

fn right_origins(matrix: u32, columns: vec4<u32>) -> RightOrigins {
    let steps = select(layer.strides, vec2(1u), TRANSPOSED);
    return RightOrigins(
        matrix * (layer.taps / (layer.window.x * layer.window.y)),
        vec4<i32>(columns / layer.out_width * steps.x) - layer.before.x,
        vec4<i32>(columns % layer.out_width * steps.y) - layer.before.y,
    );
}

fn load_right(origins: RightOrigins, tap: u32) -> vec4<Term> {
    let window_row = tap / layer.window.y;
    let channel = window_row / layer.window.x;
    let shift = vec2(window_row - channel * layer.window.x, tap - window_row * layer.window.y) * layer.dilations;
    var y = vec4<u32>(origins.y) + shift.x;
    var x = vec4<u32>(origins.x) + shift.y;
    var inside = vec4(true);
    if TRANSPOSED {
        inside = (y % layer.strides.x == vec4(0u)) & (x % layer.strides.y == vec4(0u));
        y /= layer.strides.x;
        x /= layer.strides.y;
    }
    inside &= (y < vec4(layer.source_size.x)) & (x < vec4(layer.source_size.y));
    let at = ((origins.channel + channel) * layer.source_size.x + y) * layer.source_size.y + x;
    return select(vec4<Term>(), load_terms(layer.source, select(vec4(0u), at, inside)), inside);
}
