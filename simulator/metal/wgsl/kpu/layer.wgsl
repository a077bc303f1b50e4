// What the dense and the depthwise convolution share: reading KPU RAM, and the way from sums to codes.
// A thread works on a *quad*, the four neighbouring pixels of one word, so no two threads write one word.

struct Layer {
    source: Place,
    destination: Place,
    map: Layout,
    in_channels: u32,
    out_channels: u32,
    height: u32,
    width: u32,
    kernel: u32,
    pad_value: u32,
    // 16-bit weights come as two rows of bytes for each channel: the low ones, then the high ones.
    weight_bytes: u32,
    arg_x: i32,
    shr_x: u32,
    // Rows of bytes, each filled up to a whole word.
    weights: u32,
    // For each output channel: the terms that need no input (two words), norm_mul, norm_add, norm_shift.
    channels: u32,
    // For each segment: the least start from here on and its own (two words each), y_mul, shift, bias.
    segments: u32,
    // Negative products are rounded as in the vendor's emulator.
    steps_down: u32,
    // A word that is set when a value overflows the accumulator.
    overflowed: Place,
}

const CHANNEL_WORDS = 5u;
const SEGMENT_WORDS = 7u;

override ACCUMULATOR_BITS: u32;

// The pixels at x + shift, for the four x of a quad and a shift of -1, 0 or 1.
fn load_quad(channel: u32, y: i32, quad: u32, shift: i32) -> u32 {
    let inside_rows = u32(y) < layer.height;
    let row = word_index(layer.source) + row_offset(layer.map, channel, select(0u, u32(y), inside_rows)) / 4u;
    let own = memory[row + quad];
    let next = memory[row + u32(clamp(i32(quad) + shift, 0, i32((layer.width - 1u) / 4u)))];
    let pixels = select(select(own, (own >> 8u) | (next << 24u), shift > 0), (own << 8u) | (next >> 24u), shift < 0);
    let x = vec4<u32>(vec4(0, 1, 2, 3) + i32(4u * quad) + shift);
    let inside = word_of(select(vec4(0u), vec4(255u), x < vec4(select(0u, layer.width, inside_rows))));
    return (pixels & inside) | ((layer.pad_value * 0x01010101u) & ~inside);
}

fn overflows(value: Wide) -> bool {
    return wide_high(value) + (1u << (ACCUMULATOR_BITS - 33u)) >= (1u << (ACCUMULATOR_BITS - 32u));
}

// One step of a binary search. It finds the last start below the value even if the starts are unsorted.
fn advance(segment: u32, step: u32, value: Wide) -> u32 {
    let further = segment + step * SEGMENT_WORDS;
    return select(segment, further, wide_less(table_wide(further), value));
}

fn activate(value: Wide) -> u32 {
    let segment = advance(advance(advance(advance(layer.segments, 8u, value), 4u, value), 2u, value), 1u, value);
    let past_start = wide_subtract(value, table_wide(segment + 2u));
    let product = wide_multiply(past_start, wide(bitcast<i32>(tables[segment + 4u])));
    let shifted = carry_shift(product, tables[segment + 5u], true, layer.steps_down != 0u);
    return saturate_to_byte(wide_add(shifted, wide_unsigned(tables[segment + 6u])));
}

// Finishes a quad from its sums: of input times low weight byte, times high weight byte, and of input.
fn store_quad(channel: u32, y: u32, quad: u32, low: vec4<u32>, high: vec4<u32>, inputs: vec4<u32>) {
    let entry = layer.channels + channel * CHANNEL_WORDS;
    let constant_terms = table_wide(entry);
    let norm_mul = wide(bitcast<i32>(tables[entry + 2u]));
    let norm_add = wide(bitcast<i32>(tables[entry + 3u]));
    let norm_shift = tables[entry + 4u];
    let at = word_index(layer.destination) + row_offset(layer.map, channel, y) / 4u + quad;
    var word = memory[at];
    var overflowed = false;
    for (var x = 0u; x < min(4u, layer.width - 4u * quad); x++) {
        let products = wide_add(wide_unsigned(low[x]), wide_shift_left(wide_unsigned(high[x]), 8u));
        let input_term = wide_shift_right(wide_multiply(wide(layer.arg_x), wide_unsigned(inputs[x])), layer.shr_x);
        let sum = wide_add(wide_add(products, input_term), constant_terms);
        let value = wide_add(wide_shift_right(wide_multiply(sum, norm_mul), norm_shift), norm_add);
        overflowed |= overflows(sum) | overflows(value);
        word = insertBits(word, activate(value), 8u * x, 8u);
    }
    memory[at] = word;
    // Every thread that stores here stores the same value.
    if overflowed { memory[word_index(layer.overflowed)] = 1u; }
}
