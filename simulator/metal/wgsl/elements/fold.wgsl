// Pools and reductions: folds a window of four axes in memory order, skipping taps outside the source.
// A long window takes several passes, each going on from what the last left in the destination.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    source_shape: vec4<u32>,
    shape: vec4<u32>,
    window: vec4<u32>,
    strides: vec4<u32>,
    dilations: vec4<u32>,
    before: vec4<i32>,
    first_tap: u32,
    stop_tap: u32,
    op: u32,
    initial: f32,
    // A mean is the sum times this, or if it is 0, the sum divided by the taps inside the source.
    mean_factor: f32,
    limits: vec2<f32>,
}

const MEAN = 0u;
const LEAST = 1u;
const GREATEST = 2u;

fn load_number(place: Place, index: u32) -> f32 {
    let bits = load(place, index, layer.element_bytes);
    return select(f32(bits), bitcast<f32>(bits), layer.element_bytes == 4u);
}

fn next_tap(tap: vec4<u32>) -> vec4<u32> {
    let last = tap + 1u == layer.window;
    let steps = vec4(last.w & last.z & last.y, last.w & last.z, last.w, true);
    return select(tap + vec4<u32>(steps), vec4(0u), steps & last);
}

// On each axis, how many taps lie less than `distance` from the window's corner.
fn taps_within(distance: vec4<i32>) -> vec4<u32> {
    return min((vec4<u32>(max(distance, vec4(0))) + layer.dilations - 1u) / layer.dilations, layer.window);
}

fn element(index: u32) -> u32 {
    let corner = vec4<i32>(unravel(index, layer.shape) * layer.strides) - layer.before;
    var value = select(load_number(layer.destination, index), layer.initial, layer.first_tap == 0u);
    var tap = unravel(layer.first_tap, layer.window);
    for (var done = layer.first_tap; done < layer.stop_tap; done++) {
        let at = vec4<u32>(corner) + tap * layer.dilations;
        if all(at < layer.source_shape) {
            let next = load_number(layer.source, ravel(at, layer.source_shape));
            switch layer.op {
                case LEAST: { value = lesser(value, next); }
                case GREATEST: { value = greater(value, next); }
                default: { value = exact_add(value, next); }
            }
        }
        tap = next_tap(tap);
    }
    if layer.stop_tap == layer.window.x * layer.window.y * layer.window.z * layer.window.w {
        if layer.op == MEAN {
            let inside = taps_within(vec4<i32>(layer.source_shape) - corner) - taps_within(-corner);
            let quotient = exact_divide(value, f32(inside.x * inside.y * inside.z * inside.w));
            value = select(value * layer.mean_factor, quotient, is_zero(layer.mean_factor));
        }
        value = clamped(value, layer.limits);
    }
    return select(u32(value), bitcast<u32>(value), layer.element_bytes == 4u);
}
