// Along each axis, an index that is not below the operand's extent reads index 0.
fn broadcast(at: vec4<u32>, shape: vec4<u32>) -> u32 {
    return ravel(select(vec4(0u), at, at < shape), shape);
}
