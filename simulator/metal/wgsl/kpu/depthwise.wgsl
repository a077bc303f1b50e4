// A depthwise KPU convolution. Channels share no input, so the tile is one quad, held in registers.

@compute @workgroup_size(GROUP_THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = enter(group, groups) * GROUP_THREADS + thread;
    let shape = vec4(1u, layer.out_channels, layer.height, ceil_div(layer.width, 4u));
    let at = unravel(index, shape);
    if at.x > 0u { return; }
    let taps = layer.kernel * layer.kernel;
    let row_words = ceil_div(taps, 4u);
    let low_row = layer.weights + at.y * layer.weight_bytes * row_words;
    let high_row = low_row + (layer.weight_bytes - 1u) * row_words;

    var low = vec4(0u);
    var high = vec4(0u);
    var inputs = vec4(0u);
    for (var tap = 0u; tap < taps; tap++) {
        let shift = vec2(i32(tap / 3u), i32(tap % 3u)) - i32(layer.kernel / 2u);
        let x = bytes_of(load_quad(at.y, i32(at.z) + shift.x, at.w, shift.y));
        low += x * table_byte(low_row, tap);
        high += x * table_byte(high_row, tap);
        inputs += x;
    }
    store_quad(at.y, at.z, at.w, low, high * (layer.weight_bytes - 1u), inputs);
}
