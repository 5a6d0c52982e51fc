"""The CPU stand-in refuses what the hardware would get wrong."""

import subprocess
from pathlib import Path

import pytest

from ascend_spec.emulator.launcher import SITE

pytestmark = pytest.mark.xdist_group(__name__)

ROOT = Path(__file__).parents[2]
COMPILE = ["c++", "-std=c++17", "-Werror=narrowing"]
COMPILE += [f"-I{ROOT}/ops/ascend_spec_kernels/standin", f"-I{SITE}/torch_npu/include"]

VERDICTS = {
    "ordered": "ok",
    "barrier": "ok",
    "flushed": "ok",
    "disjoint_copies": "ok",
    "fresh_ub_is_poison": "ok",
    "copy_tail_is_poison": "ok",
    "blocks_are_shuffled": "ok",
    "each_core_is_counted": "ok",
    "vector_in_place": "ok",
    "gather": "ok",
    "division_is_exact": "ok",
    "vector_before_vector": "an access is not ordered after the last write",
    "vector_before_copy_in": "an access is not ordered after the last write",
    "index_before_copy_out": "a write is not ordered after the last read",
    "misaligned_vector": "a UB operand is not 32-byte aligned",
    "vector_past_ub": "a UB access is out of bounds",
    "negative_count": "a vector count is out of range",
    "too_many_repeats": "a vector count is out of range",
    "partial_overlap": "a vector source overlaps the destination",
    "vector_overflow": "a vector result overflows",
    "long_shift": "a shift exceeds the width",
    "gather_in_place": "a vector source overlaps the destination",
    "gather_past_ub": "a UB access is out of bounds",
    "gather_of_half_an_element": "a Gather offset splits an element",
    "cast_in_place": "a vector source overlaps the destination",
    "misaligned_ub": "a UB operand is not 32-byte aligned",
    "past_ub": "a UB access is out of bounds",
    "copy_past_ub": "a UB access is out of bounds",
    "past_gm": "a GM access is out of bounds",
    "past_allocation": "a GM access is out of bounds",
    "wide_padding": "padding exceeds 32 bytes",
    "part_of_an_element": "blockLen must be whole elements",
    "too_many_blocks_in_a_copy": "blockCount exceeds 4095",
    "copy_to_veccalc": "copies need VECIN or VECOUT",
    "ragged_data_copy": "DataCopy would round the size down",
    "ub_budget": "the buffers exceed the 184 KiB",
    "empty_buffer": "InitBuffer needs a length above 0",
    "too_many_buffers": "a kernel may hold 64 buffers",
    "second_pipe": "only one TPipe",
    "no_blocks": "the block count must lie",
    "too_many_blocks": "the block count must lie",
    "read_before_copy_in": "an access is not ordered after the last write",
    "copy_out_before_write": "an access is not ordered after the last write",
    "reuse_before_copy_out": "a write is not ordered after the last read",
    "copy_out_before_vector": "an access is not ordered after the last write",
    "overlapping_copies": "an access is not ordered after the last write",
    "gm_read_before_write_lands": "an access is not ordered after the last write",
    "wrong_event": "an access is not ordered after the last write",
    "double_set": "a flag is set twice",
    "set_before_taken": "a flag may be set again before the other pipe has taken it",
    "set_after_taken": "ok",
    "index_is_counted_by_its_additions": "ok",
    "ragged_comparison": "a comparison takes multiples of 256 bytes",
    "pack_in_place": "a vector source overlaps the destination",
    "wait_without_set": "a wait for a flag that is not set",
    "reserved_id": "flag ids run from 0 to 5",
    "flag_left_set": "a flag is still set",
    "shared_line": "two blocks write one 64-byte line",
    "shared_byte": "one block writes a byte that another block touches",
    "copy_of_dirty_line": "a copy touches a line written by the scalar unit",
    "stale_scalar_read": "scalar access to a line written by a copy",
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    program = tmp_path_factory.mktemp("standin") / "cases"
    sources = [
        Path(__file__).with_name("standin_cases.cpp"),
        ROOT / "ops/ascend_spec_kernels/standin/core.cpp",
    ]
    subprocess.run([*COMPILE, *sources, "-o", program], check=True)
    lines = subprocess.check_output([program], text=True).splitlines()
    return dict(line.split("\t") for line in lines)


@pytest.mark.parametrize("case", VERDICTS)
def test_rule(verdicts, case):
    assert verdicts[case].startswith(VERDICTS[case])


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("Duplicate(LocalTensor<int64_t>(), int64_t(0), 8)", "the vector unit has no such type"),
        ("LocalTensor<uint32_t> x; Adds(x, x, 1u, 8)", "the vector unit has no such type"),
        ("LocalTensor<int32_t> x; Exp(x, x, 8)", "LocalTensor<float>"),
        ("GlobalTensor<bool>().GetValue(0)", "not a type of A2/A3"),
        ("PipeBarrier<PIPE_S>()", "PIPE_S"),
        ("size_t n = GetBlockNum(); DataCopyExtParams{1, n, 0, 0, 0}", "narrow"),
    ],
)
def test_what_the_hardware_lacks_does_not_compile(statement, error):
    source = f'#include "kernel_operator.h"\nusing namespace AscendC; void f() {{ {statement}; }}'
    command = [*COMPILE, "-fsyntax-only", "-xc++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode
    assert error in result.stderr
