"""Sums of squares in SIMD lanes.

A compiler vectorizes a floating-point sum only if it may reorder it, and then the order depends on
the processor. Here the lanes are explicit, so every machine adds the same numbers in the same
order.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_WIDTH = 16


def _generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector_type = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
    pointers = [
        builder.bitcast(
            context.make_array(array_type)(context, builder, array).data, vector_type.as_pointer()
        )
        for array_type, array in zip(signature.args[:2], arguments, strict=False)
    ]
    sums = cgutils.alloca_once_value(builder, ir.Constant(vector_type, None))  # type: ignore[no-untyped-call]
    with cgutils.for_range(builder, arguments[2]) as loop:
        blocks = (builder.load(builder.gep(pointer, [loop.index]), align=4) for pointer in pointers)
        difference = builder.fsub(*blocks)
        builder.store(builder.fadd(builder.load(sums), builder.fmul(difference, difference)), sums)
    total, mask_type = builder.load(sums), ir.VectorType(ir.IntType(32), VECTOR_WIDTH)
    for half_width in (8, 4, 2, 1):
        mask = ir.Constant(mask_type, [lane ^ half_width for lane in range(VECTOR_WIDTH)])
        total = builder.fadd(total, builder.shuffle_vector(total, total, mask))
    return builder.extract_element(total, ir.IntType(32)(0))


def _resolve_signature(_context: Any, a: Any, b: Any, _block_count: Any) -> Any:
    if all(array.layout == "C" and array.dtype == types.float32 for array in (a, b)):
        return types.float32(a, b, types.intp), _generate_code
    return None


# Callable from kernels only, as (a, b, block_count): the squared distance between `a` and `b` over
# their first `block_count * VECTOR_WIDTH` columns.
sum_squared_blocks: Any = intrinsic(_resolve_signature)
