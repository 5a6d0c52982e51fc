// Small kernels that each keep or break one rule of the CPU stand-in.
// Prints a line for each: its name, a tab, and "ok" or the rule that it broke.
#include <iostream>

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
  void Flush() { DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(gm); }
};

void Expect(bool holds) { standin::Require(holds, "unexpected value"); }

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
  CASE(wait_without_set, 1, WaitFlag<HardEvent::S_V>(0));
  CASE(reserved_id, 1, SetFlag<HardEvent::S_V>(6));
  CASE(flag_left_set, 1, SetFlag<HardEvent::S_V>(0));
  CASE(shared_line, 2, k.gm.SetValue(GetBlockIdx(), 1));
  CASE(shared_byte, 2, if (GetBlockIdx()) k.Out(); else k.In());
  CASE(copy_of_dirty_line, 1, k.gm.SetValue(0, 1); Order<HardEvent::S_MTE2>(); k.In());
  CASE(stale_scalar_read, 1, k.Out(); Order<HardEvent::MTE3_S>(); k.gm.GetValue(0));
}
