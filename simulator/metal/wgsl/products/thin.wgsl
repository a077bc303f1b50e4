// For products that would leave most of a square tile empty: depthwise layers, and vectors.
// The tile is four sums of one row, held in registers.

@compute @workgroup_size(GROUP_THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = enter(group, groups) * GROUP_THREADS + thread;
    let shape = vec4(1u, layer.matrices, layer.rows, ceil_div(layer.columns, 4u));
    let at = unravel(index, shape);
    if at.x > 0u { return; }
    let columns = four_from(4u * at.w, layer.columns);
    let left = left_origins(at.y, vec4(at.z)).x;
    let right = right_origins(at.y, columns);
    var sums = begin_sums(at.y, at.z, columns);
    for (var tap = layer.first_tap; tap < layer.stop_tap; tap++) {
        sums = add_products(sums, load_left(left + tap), load_right(right, tap));
    }
    store_sums(at.y, at.z, 4u * at.w, sums);
}
