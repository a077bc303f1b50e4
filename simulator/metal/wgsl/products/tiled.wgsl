// A workgroup takes 32 rows by 32 columns, and stages 8 taps of each at a time in workgroup memory.
// A thread keeps 4 by 4 sums in registers, and adds their taps in order.

// [tap][thread's share]
var<workgroup> left_tile: array<array<vec4<Term>, 8>, 8>;
var<workgroup> right_tile: array<array<vec4<Term>, 8>, 8>;

@compute @workgroup_size(8, 8)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_id) thread: vec3<u32>,
) {
    let number = enter(group, groups);
    let tile = unravel(number, vec4(1u, layer.matrices, ceil_div(layer.rows, 32u), ceil_div(layer.columns, 32u)));
    if tile.x > 0u { return; }
    let matrix = tile.y;
    let first_row = 32u * tile.z + 4u * thread.y;
    let first_column = 32u * tile.w + 4u * thread.x;
    let rows = four_from(first_row, layer.rows);
    let columns = four_from(first_column, layer.columns);
    let left = left_origins(matrix, rows);
    let right = right_origins(matrix, columns);

    var sums = array(
        begin_sums(matrix, rows.x, columns),
        begin_sums(matrix, rows.y, columns),
        begin_sums(matrix, rows.z, columns),
        begin_sums(matrix, rows.w, columns),
    );
    for (var first = layer.first_tap; first < layer.stop_tap; first += 8u) {
        let at = left + min(first + thread.x, layer.taps - 1u);
        left_tile[thread.x][thread.y] = vec4(load_left(at.x), load_left(at.y), load_left(at.z), load_left(at.w));
        right_tile[thread.y][thread.x] = load_right(right, min(first + thread.y, layer.taps - 1u));
        workgroupBarrier();
        for (var tap = 0u; tap < min(8u, layer.stop_tap - first); tap++) {
            let a = left_tile[tap][thread.y];
            let b = right_tile[tap][thread.x];
            sums[0] = add_products(sums[0], a.x, b);
            sums[1] = add_products(sums[1], a.y, b);
            sums[2] = add_products(sums[2], a.z, b);
            sums[3] = add_products(sums[3], a.w, b);
        }
        workgroupBarrier();
    }
    store_sums(matrix, first_row, first_column, sums[0]);
    store_sums(matrix, first_row + 1u, first_column, sums[1]);
    store_sums(matrix, first_row + 2u, first_column, sums[2]);
    store_sums(matrix, first_row + 3u, first_column, sums[3]);
}
