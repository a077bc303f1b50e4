// A dense KPU convolution as a tiled product. A workgroup takes 32 weight rows by 8 quads, and stages
// 32 taps of each at a time in workgroup memory; a thread keeps 4 rows by one quad in registers.

// [word of four taps][thread's share]: the taps of four rows, and four taps of one quad.
var<workgroup> weight_tile: array<array<vec4<u32>, 8>, 8>;
var<workgroup> input_tile: array<array<vec4<u32>, 8>, 8>;

fn load_tap(tap: u32, taps: u32, y: u32, quad: u32) -> u32 {
    let spatial = layer.kernel == 3u;
    let channel = min(select(tap, tap / 9u, spatial), layer.in_channels - 1u);
    let shift = select(vec2(0), vec2(i32(tap % 9u / 3u), i32(tap % 3u)) - 1, spatial);
    return select(0u, load_quad(channel, i32(y) + shift.x, quad, shift.y), tap < taps);
}

fn weighted(weights: u32, taps: array<vec4<u32>, 4>) -> vec4<u32> {
    let w = bytes_of(weights);
    return w.x * taps[0] + w.y * taps[1] + w.z * taps[2] + w.w * taps[3];
}

@compute @workgroup_size(8, 8)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_id) thread: vec3<u32>,
) {
    let tile = enter(group, groups);
    let quads_in_row = ceil_div(layer.width, 4u);
    let tiles_across = ceil_div(quads_in_row * layer.height, 8u);
    let position = tile % tiles_across * 8u + thread.x;
    let y = position / quads_in_row;
    let quad = position % quads_in_row;
    let rows = layer.out_channels * layer.weight_bytes;
    let first_row = tile / tiles_across * 32u + 4u * thread.y;
    let taps = layer.in_channels * layer.kernel * layer.kernel;
    let row_words = ceil_div(taps, 4u);
    let row_starts = layer.weights + min(first_row + vec4(0u, 1u, 2u, 3u), vec4(rows - 1u)) * row_words;

    var sums: array<vec4<u32>, 4>;
    var inputs = vec4(0u);
    for (var first_word = 0u; first_word < row_words; first_word += 8u) {
        let at = row_starts + min(first_word + thread.x, row_words - 1u);
        weight_tile[thread.x][thread.y] = vec4(tables[at.x], tables[at.y], tables[at.z], tables[at.w]);
        let tap = 4u * (first_word + thread.y);
        input_tile[thread.y][thread.x] = vec4(
            load_tap(tap, taps, y, quad),
            load_tap(tap + 1u, taps, y, quad),
            load_tap(tap + 2u, taps, y, quad),
            load_tap(tap + 3u, taps, y, quad),
        );
        workgroupBarrier();
        for (var word = 0u; word < min(8u, row_words - first_word); word++) {
            let w = weight_tile[word][thread.y];
            let quads = input_tile[word][thread.x];
            let x = array(bytes_of(quads.x), bytes_of(quads.y), bytes_of(quads.z), bytes_of(quads.w));
            sums[0] += weighted(w.x, x);
            sums[1] += weighted(w.y, x);
            sums[2] += weighted(w.z, x);
            sums[3] += weighted(w.w, x);
            inputs += x[0] + x[1] + x[2] + x[3];
        }
        workgroupBarrier();
    }

    if y >= layer.height { return; }
    let split = layer.weight_bytes == 2u;
    for (var row = first_row; row < min(first_row + 4u, rows); row += layer.weight_bytes) {
        store_quad(row >> u32(split), y, quad, sums[0], select(vec4(0u), sums[1], split), inputs);
        // Moving the sums up keeps them in registers, where a computed index would not.
        sums = array(select(sums[1], sums[2], split), select(sums[2], sums[3], split), sums[3], sums[3]);
    }
}
