// A map in KPU RAM: log2 of the channels in a group, then the bytes of a group, of a row and of a slot.
alias Layout = vec4<u32>;

fn row_offset(map: Layout, channel: u32, y: u32) -> u32 {
    let group = channel >> map.x;
    return group * map.y + y * map.z + (channel - (group << map.x)) * map.w;
}

// The channel, row and column that a byte belongs to. In slack they lie outside the map.
fn position_of(map: Layout, offset: u32) -> vec3<u32> {
    let group = offset / map.y;
    let in_group = offset - group * map.y;
    let y = in_group / map.z;
    let in_row = in_group - y * map.z;
    let slot = in_row / map.w;
    return vec3((group << map.x) + slot, y, in_row - slot * map.w);
}
