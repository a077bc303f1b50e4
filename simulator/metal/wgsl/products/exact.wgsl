// The device's multiply-add to the bit, for results that will be rounded to codes.

alias Term = f32;

fn add_products(sums: vec4<f32>, a: f32, b: vec4<f32>) -> vec4<f32> {
    return vec4(
        multiply_add(a, b.x, sums.x),
        multiply_add(a, b.y, sums.y),
        multiply_add(a, b.z, sums.z),
        multiply_add(a, b.w, sums.w),
    );
}
