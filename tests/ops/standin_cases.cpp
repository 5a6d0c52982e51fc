// Small kernels that each keep or break one rule of the CPU stand-in.
// Prints a line for each: its name, a tab, and "ok" or the rule that it broke.
#include <iostream>

#include "../../ops/ascend_spec_kernels/kernels/lanes.h"
#include "kernel_operator.h"

using namespace AscendC;

namespace {

alignas(64) int32_t memory[256];

template <HardEvent event>
void Order() {
  SetFlag<event>(0);
  WaitFlag<event>(0);
}

struct Kernel {
  TPipe pipe;
  GlobalTensor<int32_t> gm;
  LocalTensor<int32_t> ub;

  Kernel() {
    gm.SetGlobalBuffer(memory, 128);
    ub = Buffer<TPosition::VECIN>(128);
  }
  template <TPosition position = TPosition::VECIN>
  LocalTensor<int32_t> Buffer(uint32_t bytes) {
    TBuf<position> buffer;
    pipe.InitBuffer(buffer, bytes);
    return buffer.template Get<int32_t>();
  }
  void In(uint32_t bytes = 32, uint32_t to = 0, uint8_t padding = 0) {
    DataCopyPad(ub[to], gm, {1, bytes, 0, 0, 0}, {true, 0, padding, 5});
  }
  void Out(uint32_t to = 0) { DataCopyPad(gm[to], ub, {1, 4, 0, 0, 0}); }
  void Set(int32_t value) {
    Duplicate(ub, value, 32);
    PipeBarrier<PIPE_V>();
  }
  void GatherAt(uint32_t byteOffset, uint32_t to = 16) {
    TBuf<TPosition::VECCALC> buffer;
    pipe.InitBuffer(buffer, 32);
    Duplicate(buffer.Get<uint32_t>(), byteOffset, 8);
    PipeBarrier<PIPE_V>();
    Gather(ub[to], ub, buffer.Get<uint32_t>(), 0, 8);
  }
  void Flush() { DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(gm); }
};

void Expect(bool holds) { standin::Require(holds, "unexpected value"); }

void ExpectCounts(int64_t scalar, int64_t transfers, int64_t bytes, int64_t vector) {
  const standin::Counts& counts = standin::CoreCounts();
  Expect(counts.scalarAccesses == scalar && counts.transfers == transfers &&
         counts.bytes == bytes && counts.vectorInstructions == vector);
}

// The kernels' division, from the smallest and the largest remainder, and near the end of int32.
void Divide(Kernel& k) {
  constexpr int32_t count = ascend_spec::kDivideRange;
  ascend_spec::Lanes counting, x, quotient;
  counting.InitCounting(&k.pipe, count);
  x.Init(&k.pipe, count);
  quotient.Init(&k.pipe, count);
  k.gm.SetGlobalBuffer(memory, count);
  for (int32_t divisor = 1; divisor < 1 << 30; divisor += divisor < 300 ? 1 : divisor) {
    for (int32_t least : {0, divisor - 1, INT32_MAX - count}) {
      quotient.SetQuotient(x.SetSum(counting, least, count), least, divisor).Store(k.gm);
      for (int32_t i = 0; i < count; ++i) Expect(memory[i] == (least + i) / divisor);
    }
  }
}

void Case(const char* name, uint32_t blocks, void (*body)(Kernel&)) {
  std::cout << name << '\t';
  try {
    standin::RunKernel(blocks, {{reinterpret_cast<char*>(memory), sizeof(memory)}}, [&] {
      Kernel kernel;
      body(kernel);
    });
    std::cout << "ok\n";
  } catch (const standin::Violation& violation) {
    std::cout << violation.what() << '\n';
  }
}

}  // namespace

#define CASE(name, blocks, ...) Case(#name, blocks, [](Kernel& k) { (void)k; __VA_ARGS__; })

int main() {
  constexpr int32_t poison = 0x7F7F7F7F;
  CASE(ordered, 1, k.In(); Order<HardEvent::MTE2_S>(); k.ub.SetValue(0, k.ub.GetValue(1));
       Order<HardEvent::S_MTE3>(); k.Out());
  CASE(barrier, 1, k.Out(); PipeBarrier<PIPE_MTE3>(); k.Out());
  CASE(flushed, 1, k.gm.SetValue(0, 1); k.Flush(); Order<HardEvent::S_MTE2>(); k.In());
  CASE(disjoint_copies, 4, k.Out(GetBlockIdx()));
  CASE(fresh_ub_is_poison, 2, Expect(k.ub.GetValue(3) == poison); k.ub.SetValue(3, 0));
  CASE(copy_tail_is_poison, 1, k.ub.SetValue(7, 0); Order<HardEvent::S_MTE2>(); k.In(4);
       Order<HardEvent::MTE2_S>(); Expect(k.ub.GetValue(7) == poison));
  CASE(blocks_are_shuffled, 40, static int seen = 0, inPlace = 0;
       inPlace += GetBlockIdx() == seen++; Expect(inPlace < 40));
  CASE(each_core_is_counted, 2, k.In(12); PipeBarrier<PIPE_ALL>(); k.ub.GetValue(0);
       k.ub.SetValue(0, k.gm.GetValue(0)); PipeBarrier<PIPE_ALL>(); k.Set(1);
       PipeBarrier<PIPE_ALL>(); k.Out(64 + GetBlockIdx()); ExpectCounts(3, 2, 16, 1));
  CASE(vector_in_place, 1, k.Set(-7); ShiftRight(k.ub, k.ub, 1, 8); Order<HardEvent::V_S>();
       Expect(k.ub.GetValue(7) == -4 && k.ub.GetValue(8) == -7));
  CASE(gather, 1, CreateVecIndex(k.ub, 10, 16); k.GatherAt(12); Order<HardEvent::V_S>();
       Expect(k.ub.GetValue(16) == 13));
  CASE(division_is_exact, 1, Divide(k));

  CASE(vector_before_vector, 1, Duplicate(k.ub, 1, 8); Adds(k.ub, k.ub, 1, 8));
  CASE(vector_before_copy_in, 1, k.In(); Adds(k.ub[8], k.ub, 1, 8));
  CASE(index_before_copy_out, 1, k.Out(); Order<HardEvent::MTE3_V>(); CreateVecIndex(k.ub, 0, 8));
  CASE(misaligned_vector, 1, Adds(k.ub[16], k.ub[1], 1, 8));
  CASE(vector_past_ub, 1, Duplicate(k.ub, 1, 33));
  CASE(negative_count, 1, Duplicate(k.ub, 1, -1));
  CASE(too_many_repeats, 1, Duplicate(k.Buffer(65536), 1, 255 * 64 + 1));
  CASE(partial_overlap, 1, Add(k.ub[8], k.ub[8], k.ub, 16));
  CASE(vector_overflow, 1, k.Set(65536); Mul(k.ub, k.ub, k.ub, 8));
  CASE(long_shift, 1, ShiftRight(k.ub, k.ub, 33, 8));
  CASE(gather_in_place, 1, k.GatherAt(0, 0));
  CASE(gather_past_ub, 1, k.GatherAt(128));
  CASE(gather_of_half_an_element, 1, k.GatherAt(2));
  CASE(cast_in_place, 1, TBuf<TPosition::VECCALC> both; k.pipe.InitBuffer(both, 64);
       Cast(both.Get<int64_t>(), both.Get<int32_t>(), RoundMode::CAST_NONE, 8));
  CASE(misaligned_ub, 1, k.In(4, 1));
  CASE(past_ub, 1, k.ub.GetValue(32));
  CASE(copy_past_ub, 1, k.In(132));
  CASE(past_gm, 1, k.Out(128));
  CASE(past_allocation, 1, k.gm.SetGlobalBuffer(memory, 999); k.gm.GetValue(256));
  CASE(wide_padding, 1, k.In(4, 0, 9));
  CASE(part_of_an_element, 1, k.In(6));
  CASE(too_many_blocks_in_a_copy, 1, DataCopyPad(k.gm, k.ub, {4096, 4, 0, 0, 0}));
  CASE(copy_to_veccalc, 1, DataCopy(k.Buffer<TPosition::VECCALC>(32), k.gm, 8));
  CASE(ragged_data_copy, 1, DataCopy(k.ub, k.gm, 9));
  CASE(ub_budget, 1, k.Buffer(184 * 1024));
  CASE(empty_buffer, 1, k.Buffer(0));
  CASE(too_many_buffers, 1, for (int i = 0; i < 64; ++i) k.Buffer(32));
  CASE(second_pipe, 1, TPipe second);
  CASE(no_blocks, 0, );
  CASE(too_many_blocks, 65536, );
  CASE(read_before_copy_in, 1, k.In(); k.ub.GetValue(0));
  CASE(copy_out_before_write, 1, k.ub.SetValue(0, 1); k.Out());
  CASE(reuse_before_copy_out, 1, k.Out(); k.ub.SetValue(0, 1));
  CASE(copy_out_before_vector, 1, Duplicate(k.ub, 1, 8); k.Out());
  CASE(overlapping_copies, 1, k.Out(); k.Out());
  CASE(gm_read_before_write_lands, 1, k.Out(); k.In(32, 8));
  CASE(wrong_event, 1, k.In(); Order<HardEvent::MTE3_S>(); k.ub.GetValue(0));
  CASE(double_set, 1, SetFlag<HardEvent::S_V>(0); SetFlag<HardEvent::S_V>(0));
  CASE(set_before_taken, 1, Order<HardEvent::S_V>(); Order<HardEvent::S_V>());
  CASE(set_after_taken, 1, Order<HardEvent::S_V>(); Order<HardEvent::V_S>();
       Order<HardEvent::S_V>());
  CASE(index_is_counted_by_its_additions, 1, CreateVecIndex(k.Buffer(4 * 4096), 0, 4096);
       ExpectCounts(8, 0, 0, 70));
  CASE(ragged_comparison, 1, const auto x = k.Buffer(256).ReinterpretCast<float>();
       CompareScalar(k.ub.ReinterpretCast<uint8_t>(), x, 0, CMPMODE::GE, 8));
  CASE(pack_in_place, 1, uint64_t count; const auto x = k.ub.ReinterpretCast<float>();
       GatherMask(x, x, k.Buffer(32).ReinterpretCast<uint32_t>(), true, 8, {1, 1, 0, 0}, count));
  CASE(wait_without_set, 1, WaitFlag<HardEvent::S_V>(0));
  CASE(reserved_id, 1, SetFlag<HardEvent::S_V>(6));
  CASE(flag_left_set, 1, SetFlag<HardEvent::S_V>(0));
  CASE(shared_line, 2, k.gm.SetValue(GetBlockIdx(), 1));
  CASE(shared_byte, 2, if (GetBlockIdx()) k.Out(); else k.In());
  CASE(copy_of_dirty_line, 1, k.gm.SetValue(0, 1); Order<HardEvent::S_MTE2>(); k.In());
  CASE(stale_scalar_read, 1, k.Out(); Order<HardEvent::MTE3_S>(); k.gm.GetValue(0));
}
