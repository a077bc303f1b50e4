// Copies, pads, crops, slices and transposes: each axis of the result walks the source at its own step.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    shape: vec4<u32>,
    steps: vec4<i32>,
    // The source element of position (0, 0, 0, 0), which padding may put outside the source.
    origin: i32,
    // Positions outside this half-open box take `fill`.
    inside_from: vec4<i32>,
    inside_to: vec4<i32>,
    fill: u32,
}

fn element(index: u32) -> u32 {
    let at = vec4<i32>(unravel(index, layer.shape));
    if any(at < layer.inside_from) | any(at >= layer.inside_to) { return layer.fill; }
    return load(layer.source, u32(layer.origin + dot(at, layer.steps)), layer.element_bytes);
}
