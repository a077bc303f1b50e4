// NNIL's stack machine. The program has been checked, and ends before its `ret`.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    // For each instruction: its opcode and its operand.
    program: u32,
    length: u32,
}

const DUP = 0x01u;
const POP = 0x02u;
const LOAD_INPUT = 0x03u;
const FIRST_UNARY = 0x20u;
const FIRST_BINARY = 0x40u;
const CLAMP = 0x80u;

fn element(index: u32) -> u32 {
    let input = load_float(layer.source, index);
    // The top value stays in a register, above `depth` others; the lowest of those is a filler.
    var stack: array<f32, 64>;
    var depth = 0u;
    var top = 0.0;
    for (var at = layer.program; at < layer.program + 2u * layer.length; at += 2u) {
        let opcode = tables[at];
        if opcode == CLAMP {
            depth -= 2u;
            top = clamped(stack[depth], vec2(stack[depth + 1u], top));
        } else if opcode >= FIRST_BINARY {
            depth--;
            top = binary(opcode - FIRST_BINARY, stack[depth], top);
        } else if opcode >= FIRST_UNARY {
            top = unary(opcode - FIRST_UNARY, top);
        } else if opcode == POP {
            depth--;
            top = stack[depth];
        } else {
            stack[depth] = top;
            depth++;
            top = select(select(table_float(at, 1u), input, opcode == LOAD_INPUT), top, opcode == DUP);
        }
    }
    return bitcast<u32>(top);
}
