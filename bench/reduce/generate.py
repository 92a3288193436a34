#!/usr/bin/env python3
"""Print a random, valid MLIR module that mlir-opt 16 and later read.

usage: generate.py SEED LINE_COUNT
"""

import random
import sys
from collections.abc import Callable

INTEGERS = ["i1", "i8", "i32", "i32", "i64", "i128", "index", "index"]
FLOATS = ["f16", "bf16", "f32", "f32", "f64"]
SHAPES = ["", "1x", "4x", "4x", "0x", "?x", "2x3x", "?x4x", "2x1x4x"]
VECTOR_SHAPES = ["", "1x", "4x", "4x", "[4]x", "2x3x", "2x[2]x"]
INTEGER_OPS = "addi muli subi divsi remui andi xori shli ceildivsi floordivsi maxsi"
FLOAT_OPS = "arith.addf arith.mulf arith.divf arith.remf math.powf math.atan2"
UNARY_OPS = "math.exp math.tanh math.sqrt math.absf math.floor math.erf arith.negf"

Value = tuple[str, str]  # its name and type
Callee = tuple[str, list[str], str]  # its name, argument types and result type


class FunctionBuilder:
    """The statements of one function, and the values that are in scope."""

    def __init__(self, rng: random.Random, callees: list[Callee]) -> None:
        self.rng, self.callees = rng, callees
        self.lines: list[str] = []
        self.scope: list[Value] = []
        self.arguments: list[Value] = []
        self.name_count = self.depth = 0

    def create_name(self) -> str:
        self.name_count += 1
        return f"%v{self.name_count}"

    def emit_line(self, text: str, ty: str = "") -> str:
        name = self.create_name() if ty else ""
        self.lines.append("  " * (self.depth + 1) + (f"{name} = " if ty else "") + text)
        if ty:
            self.scope.append((name, ty))
        return name

    def choose_value(self, ty: str) -> str:
        candidates = [name for name, value_type in self.scope[-40:] + self.arguments if value_type == ty]
        if candidates and self.rng.random() < 0.85:
            return self.rng.choice(candidates[-3:])
        if ty in INTEGERS[1:] and self.rng.random() < 0.6:
            number = self.rng.choice([0, 0, 1, 2, -1, 7, 100])
            return self.emit_line(f"arith.constant {number} : {ty}", ty)
        if ty in FLOATS and self.rng.random() < 0.6:
            literal = self.rng.choice(["0.0", "1.0", "-2.5"])
            return self.emit_line(f"arith.constant {literal} : {ty}", ty)
        self.arguments.append((self.create_name(), ty))
        return self.arguments[-1][0]

    def choose_indices(self, shape: str) -> str:
        return ", ".join(self.choose_value("index") for _ in range(shape.count("x")))

    def choose_sizes(self, shape: str) -> str:
        return ", ".join(self.choose_value("index") for _ in range(shape.count("?")))

    def choose_type(self, elements: list[str]) -> str:
        element = self.rng.choice(elements)
        vector = f"vector<{self.rng.choice(VECTOR_SHAPES[1:])}{element}>"
        tensor = f"tensor<{self.rng.choice(SHAPES)}{element}>"
        return self.rng.choice([element] * 5 + [vector, vector, tensor])

    def emit_region(self, block_arguments: list[Value], create_terminator: Callable[[], str]) -> None:
        """Fills a region whose opening line is already emitted."""
        scope_size = len(self.scope)
        self.scope += block_arguments
        self.depth += 1
        for _ in range(self.rng.randint(1, 5)):
            self.emit_statement()
        self.emit_line(create_terminator())
        self.depth -= 1
        del self.scope[scope_size:]

    def emit_statement(self) -> None:
        emitters = [self.emit_integer_op, self.emit_float_op] * 2 + [self.emit_memref_ops, self.emit_tensor_ops] * 2
        emitters += [
            self.emit_vector_ops,
            self.emit_affine_loop,
            self.emit_call,
            self.emit_complex_op,
            self.emit_linalg_op,
        ]
        self.rng.choice(emitters + [self.emit_scf_loop, self.emit_scf_if] * (self.depth < 2))()

    def emit_integer_op(self) -> None:
        ty = self.choose_type(INTEGERS)
        if self.rng.random() < 0.15:
            op = self.rng.choice(["ctpop", "absi", "cttz"])
            self.emit_line(f"math.{op} {self.choose_value(ty)} : {ty}", ty)
        else:
            op = self.rng.choice(INTEGER_OPS.split())
            self.emit_line(f"arith.{op} {self.choose_value(ty)}, {self.choose_value(ty)} : {ty}", ty)

    def emit_float_op(self) -> None:
        ty = self.choose_type(FLOATS)
        ops, count = self.rng.choice([(FLOAT_OPS, 2), (UNARY_OPS, 1)])
        operands = ", ".join(self.choose_value(ty) for _ in range(count))
        self.emit_line(f"{self.rng.choice(ops.split())} {operands} : {ty}", ty)

    def emit_complex_op(self) -> None:
        ty = f"complex<{self.rng.choice(FLOATS)}>"
        op = self.rng.choice(["add", "mul", "div", "pow"])
        self.emit_line(f"complex.{op} {self.choose_value(ty)}, {self.choose_value(ty)} : {ty}", ty)

    def emit_memref_ops(self) -> None:
        shape, element = self.rng.choice(SHAPES), self.choose_type(INTEGERS + FLOATS)
        element = "f32" if element.startswith("tensor") else element
        ty = f"memref<{shape}{element}{self.rng.choice(['', '', '', ', 3'])}>"
        if self.rng.random() < 0.6:
            op = self.rng.choice(["alloc", "alloca"])
            self.emit_line(f"memref.{op}({self.choose_sizes(shape)}) : {ty}", ty)
        access = f"{self.choose_value(ty)}[{self.choose_indices(shape)}] : {ty}"
        self.emit_line(f"memref.store {self.choose_value(element)}, {access}")
        self.emit_line(f"memref.load {access}", element)
        if self.rng.random() < 0.2:
            self.emit_line(f"memref.copy {self.choose_value(ty)}, {self.choose_value(ty)} : {ty} to {ty}")

    def emit_tensor_ops(self) -> None:
        shape, element = self.rng.choice(SHAPES), self.rng.choice(INTEGERS + FLOATS)
        ty = f"tensor<{shape}{element}>"
        if self.rng.random() < 0.5:
            self.emit_line(f"tensor.empty({self.choose_sizes(shape)}) : {ty}", ty)
        access = f"{self.choose_value(ty)}[{self.choose_indices(shape)}] : {ty}"
        self.emit_line(f"tensor.insert {self.choose_value(element)} into {access}", ty)
        self.emit_line(f"tensor.extract {self.choose_value(ty)}[{self.choose_indices(shape)}] : {ty}", element)

    def emit_vector_ops(self) -> None:
        shape, element = self.rng.choice(VECTOR_SHAPES), self.rng.choice(INTEGERS + FLOATS)
        ty, memory = f"vector<{shape}{element}>", f"memref<?x?x{element}>"
        self.emit_line(f"vector.broadcast {self.choose_value(element)} : {element} to {ty}", ty)
        access = f"{self.choose_value(memory)}[{self.choose_indices('xx')}]"
        if shape.count("x") == 1:
            self.emit_line(f"vector.reduction <add>, {self.choose_value(ty)} : {ty} into {element}", element)
        if self.rng.random() < 0.5:
            self.emit_line(f"vector.transfer_write {self.choose_value(ty)}, {access} : {ty}, {memory}")
        else:
            padding = self.choose_value(element)
            self.emit_line(f"vector.transfer_read {access}, {padding} : {memory}, {ty}", ty)

    def emit_linalg_op(self) -> None:
        kind, element = self.rng.choice(["tensor", "memref"]), self.rng.choice(["f32", "i32"])
        ty = f"{kind}<{self.rng.choice(['4x4x', '?x?x', '1x1x', '0x0x'])}{element}>"
        fill = f"linalg.fill ins({self.choose_value(element)} : {element})"
        product = f"linalg.matmul ins({self.choose_value(ty)}, {self.choose_value(ty)} : {ty}, {ty})"
        op = f"{self.rng.choice([fill, product])} outs({self.choose_value(ty)} : {ty})"
        self.emit_line(*([f"{op} -> {ty}", ty] if kind == "tensor" else [op]))

    def emit_affine_loop(self) -> None:
        element, index = self.rng.choice(FLOATS + ["i32"]), self.create_name()
        ty = f"memref<{self.rng.choice(['16x', '?x', '1x'])}{element}>"
        source, target = self.choose_value(ty), self.choose_value(ty)
        end, step = self.rng.choice([0, 1, 8, 16, 1000]), self.rng.choice([1, 1, 2, 5])
        self.emit_line(f"affine.for {index} = 0 to {end} step {step} {{")
        scope_size, self.depth = len(self.scope), self.depth + 1
        offset = self.rng.choice(["", " + 1", " mod 4", " floordiv 2", " * 3"])
        self.emit_line(f"affine.load {source}[{index}{offset}] : {ty}", element)
        self.depth -= 1

        def create_store() -> str:
            return f"affine.store {self.choose_value(element)}, {target}[{index}] : {ty}"

        if self.depth < 2:
            self.emit_region([(index, "index")], create_store)
        del self.scope[scope_size:]
        self.emit_line("}")

    def emit_scf_loop(self) -> None:
        ty, index, carried, result = (
            self.choose_type(FLOATS),
            self.create_name(),
            self.create_name(),
            self.create_name(),
        )
        low, high = self.choose_value("index"), self.choose_value("index")
        step = self.emit_line(f"arith.constant {self.rng.choice([1, 2])} : index", "index")
        head = f"scf.for {index} = {low} to {high} step {step}"
        self.emit_line(f"{result} = {head} iter_args({carried} = {self.choose_value(ty)}) -> ({ty}) {{")
        self.emit_region([(index, "index"), (carried, ty)], lambda: f"scf.yield {self.choose_value(ty)} : {ty}")
        self.emit_line("}")
        self.scope.append((result, ty))

    def emit_scf_if(self) -> None:
        memory = f"memref<4x{self.rng.choice(FLOATS)}>"
        ty, result = self.rng.choice([self.choose_type(INTEGERS), memory]), self.create_name()
        self.emit_line(f"{result} = scf.if {self.choose_value('i1')} -> ({ty}) {{")
        for closing in ["} else {", "}"]:
            self.emit_region([], lambda: f"scf.yield {self.choose_value(ty)} : {ty}")
            self.emit_line(closing)
        self.scope.append((result, ty))

    def emit_call(self) -> None:
        if self.callees and self.rng.random() < 0.2:
            name, types, result = self.rng.choice(self.callees[-5:])
            operands = ", ".join(self.choose_value(ty) for ty in types)
            self.emit_line(f"func.call @{name}({operands}) : ({', '.join(types)}) -> {result}", result)

    def emit_cfg_loop(self) -> None:
        """Emits a single-block loop, and continues in its exit block."""
        ty, label, argument = self.choose_type(INTEGERS), self.create_name()[1:], self.create_name()
        self.emit_line(f"cf.br ^{label}({self.choose_value(ty)} : {ty})")
        self.lines.append(f"^{label}({argument}: {ty}):")
        self.scope.append((argument, ty))
        self.emit_statement()
        back_edge = f"^{label}({self.choose_value(ty)} : {ty})"
        self.emit_line(f"cf.cond_br {self.choose_value('i1')}, {back_edge}, ^{label}_end")
        self.lines.append(f"^{label}_end:")


def generate_module(seed: int, line_count: int) -> str:
    rng = random.Random(seed)
    callees: list[Callee] = []
    lines: list[str] = []
    while len(lines) < line_count:
        body, name = FunctionBuilder(rng, [c for c in callees[-20:] if len(c[1]) < 14]), f"f{len(callees)}"
        has_blocks = rng.random() < 0.25
        for _ in range(rng.choice([1, 3, 8, 14])):
            (body.emit_cfg_loop if has_blocks and rng.random() < 0.2 else body.emit_statement)()
        body.emit_integer_op()
        value, ty = rng.choice(body.scope[-6:])
        arguments = ", ".join(f"{name}: {ty}" for name, ty in body.arguments)
        visibility = rng.choice(["", "", "private "])
        lines += [f"func.func {visibility}@{name}({arguments}) -> {ty} {{", *body.lines]
        lines += [f"  return {value} : {ty}", "}"]
        callees.append((name, [ty for _, ty in body.arguments], ty))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.stdout.write(generate_module(int(sys.argv[1]), int(sys.argv[2])))
