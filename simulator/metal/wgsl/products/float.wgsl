// What the three float arithmetics share.

alias Sum = f32;
const TERM_BYTES = 4u;

fn term_of(bits: u32, offset: i32) -> Term {
    return Term(bitcast<f32>(bits));
}

fn finish(sums: vec4<f32>) -> vec4<f32> {
    let limits = layer.limits;
    return vec4(clamped(sums.x, limits), clamped(sums.y, limits), clamped(sums.z, limits), clamped(sums.w, limits));
}
