// The adapter's own multiply-add, which it may or may not fuse.

alias Term = f32;

fn add_products(sums: vec4<f32>, a: f32, b: vec4<f32>) -> vec4<f32> {
    return fma(vec4(a), b, sums);
}
