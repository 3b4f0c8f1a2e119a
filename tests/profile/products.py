"""For scripts/check-nvidia-profile: PyTorch's matrix products in each format, and its attention.

Each product runs once on random numbers and once on zeros, which draw less power and run faster.
"""

import sys

import torch

SIZE = int(sys.argv[1])
ONE = torch.ones((), device="cuda")

for scale in 1, 0:
    matrix = torch.randn(SIZE, SIZE, device="cuda") * scale
    for dtype in torch.bfloat16, torch.float16, torch.float64:
        operand = matrix.to(dtype)
        operand @ operand.T
    for precision in "high", "highest":
        torch.set_float32_matmul_precision(precision)
        matrix @ matrix.T
    operand = matrix.to(torch.int8)
    torch._int_mm(operand, operand.T)
    if torch.cuda.get_device_capability() >= (8, 9):
        operand = matrix.to(torch.float8_e4m3fn)
        torch._scaled_mm(
            operand, operand.T, ONE, ONE, out_dtype=torch.bfloat16, use_fast_accum=True
        )

# Two products of SIZE x SIZE x 128 in each head: together as many operations as one of the above.
heads = torch.randn(1, SIZE // 256, SIZE, 128, device="cuda", dtype=torch.float16)
with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
    torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)

# The fastest products that were found on an H100: their tiles fill 132 multiprocessors evenly.
for dtype in [torch.bfloat16, torch.float16] * 2:
    operand = torch.zeros(16896, 16896, device="cuda", dtype=dtype)
    operand @ operand.T
torch.cuda.synchronize()
