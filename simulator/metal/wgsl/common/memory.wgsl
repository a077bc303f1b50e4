// The bindings of every kernel. Each kernel declares its own `struct Layer`.

@group(0) @binding(0) var<storage, read_write> memory: array<u32>;
@group(0) @binding(1) var<storage, read> tables: array<u32>;
// Not a uniform: lavapipe would compile each kernel again for every layer's values.
@group(0) @binding(2) var<storage, read> parameters: Layer;

// A tensor in `memory`: the byte address of sample 0's copy, and the bytes from one sample to the next.
alias Place = vec2<u32>;

const GROUP_THREADS = 64u;

var<private> sample: u32;
var<private> layer: Layer;

// Every kernel starts here. It sets `sample` and `layer`, and returns the workgroup's number within the
// sample. The number spans two axes, because one holds at most 65,535.
fn enter(group: vec3<u32>, groups: vec3<u32>) -> u32 {
    sample = group.z;
    layer = parameters;
    return group.y * groups.x + group.x;
}

fn address(place: Place) -> u32 {
    return place.x + sample * place.y;
}

fn word_index(place: Place) -> u32 {
    return address(place) >> 2u;
}

fn byte_of(word: u32, index: u32) -> u32 {
    return (word >> (8u * (index & 3u))) & 255u;
}

fn bytes_of(word: u32) -> vec4<u32> {
    return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
}

fn word_of(bytes: vec4<u32>) -> u32 {
    return bytes.x | (bytes.y << 8u) | (bytes.z << 16u) | (bytes.w << 24u);
}

// Element `index` of a tensor whose elements are 1 or 4 bytes long.
fn load(place: Place, index: u32, element_bytes: u32) -> u32 {
    let at = address(place) + index * element_bytes;
    let word = memory[at >> 2u];
    return select(byte_of(word, at), word, element_bytes == 4u);
}

fn load_byte(place: Place, index: u32) -> u32 {
    return load(place, index, 1u);
}

fn load_float(place: Place, index: u32) -> f32 {
    return bitcast<f32>(load(place, index, 4u));
}

// A table is named by the index of its first word.
fn table_byte(table: u32, index: u32) -> u32 {
    return byte_of(tables[table + (index >> 2u)], index);
}

fn table_float(table: u32, index: u32) -> f32 {
    return bitcast<f32>(tables[table + index]);
}

fn ceil_div(count: u32, divisor: u32) -> u32 {
    return (count + divisor - 1u) / divisor;
}

fn unravel(index: u32, shape: vec4<u32>) -> vec4<u32> {
    let row = index / shape.w;
    let plane = row / shape.z;
    let image = plane / shape.y;
    return vec4(image, plane - image * shape.y, row - plane * shape.z, index - row * shape.w);
}

fn ravel(at: vec4<u32>, shape: vec4<u32>) -> u32 {
    return ((at.x * shape.y + at.y) * shape.z + at.z) * shape.w + at.w;
}
