// The beginning and the end of four neighbouring sums. Long sums take several passes, each going on
// from what the last left in the destination.

fn load_terms(place: Place, at: vec4<u32>) -> vec4<Term> {
    return vec4(
        term_of(load(place, at.x, TERM_BYTES), layer.offsets.y),
        term_of(load(place, at.y, TERM_BYTES), layer.offsets.y),
        term_of(load(place, at.z, TERM_BYTES), layer.offsets.y),
        term_of(load(place, at.w, TERM_BYTES), layer.offsets.y),
    );
}

// Four indices from `first`. Those past the end repeat the last, so that they are safe to read.
fn four_from(first: u32, count: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u), vec4(count - 1u));
}

fn row_start(matrix: u32, row: u32) -> u32 {
    return word_index(layer.destination) + (matrix * layer.rows + row) * layer.columns;
}

fn load_bias(matrix: u32, row: u32, columns: vec4<u32>) -> vec4<Sum> {
    let at = layer.bias + bias_index(matrix, row, columns);
    return bitcast<vec4<Sum>>(vec4(tables[at.x], tables[at.y], tables[at.z], tables[at.w]));
}

fn begin_sums(matrix: u32, row: u32, columns: vec4<u32>) -> vec4<Sum> {
    if layer.first_tap == 0u { return select(load_bias(matrix, row, columns), vec4<Sum>(), layer.bias_last != 0u); }
    let at = row_start(matrix, row) + columns;
    return bitcast<vec4<Sum>>(vec4(memory[at.x], memory[at.y], memory[at.z], memory[at.w]));
}

fn store_sums(matrix: u32, row: u32, first_column: u32, partial: vec4<Sum>) {
    if row >= layer.rows { return; }
    var sums = partial;
    if layer.stop_tap == layer.taps {
        if layer.bias_last != 0u { sums += load_bias(matrix, row, four_from(first_column, layer.columns)); }
        sums = finish(sums);
    }
    let words = bitcast<vec4<u32>>(sums);
    let at = row_start(matrix, row) + first_column;
    if first_column < layer.columns { memory[at] = words.x; }
    if first_column + 1u < layer.columns { memory[at + 1u] = words.y; }
    if first_column + 2u < layer.columns { memory[at + 2u] = words.z; }
    if first_column + 3u < layer.columns { memory[at + 3u] = words.w; }
}
