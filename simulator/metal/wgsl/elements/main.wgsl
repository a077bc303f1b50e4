// Drives a kernel that gives `element(index)` for each of `layer.count` elements of 1 or 4 bytes.
// A thread owns one whole word of the destination, and keeps those of its bytes that lie outside it.

@compute @workgroup_size(GROUP_THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let offset = enter(group, groups) * GROUP_THREADS + thread;
    let start = address(layer.destination);
    let at = (start >> 2u) + offset;
    let stop = min(4u * at + 4u, start + layer.count * layer.element_bytes);
    let first = max(4u * at, start);
    if first >= stop { return; }
    var word = memory[at];
    for (var byte = first; byte < stop; byte += layer.element_bytes) {
        let value = element((byte - start) >> (layer.element_bytes >> 1u));
        word = select(insertBits(word, value, 8u * (byte & 3u), 8u), value, layer.element_bytes == 4u);
    }
    memory[at] = word;
}
