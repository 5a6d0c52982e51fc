// The vector instructions that our kernels give a number of repeats, and strides.
//
// A repeat takes eight units of 32 bytes. Strides count units, and have eight bits.
#pragma once

namespace AscendC {

struct BinaryRepeatParams {
  uint8_t dstBlkStride, src0BlkStride, src1BlkStride;
  uint8_t dstRepStride, src0RepStride, src1RepStride;
};

struct BrcbRepeatParams {
  uint16_t dstBlkStride, dstRepStride;
};

}  // namespace AscendC

namespace standin {

constexpr size_t kUnitLanes = kUnit / sizeof(float), kRepeatLanes = 8 * kUnitLanes;

// The elements of one operand. All that lies between its first and its last counts as used.
struct Strided {
  Local<float> tensor;
  size_t repeats, unitStride, repeatStride;

  size_t Index(size_t repeat, size_t lane) const {
    return (repeat * repeatStride + lane / kUnitLanes * unitStride) * kUnitLanes + lane % kUnitLanes;
  }
  float& At(size_t repeat, size_t lane) const { return tensor.data[Index(repeat, lane)]; }
  size_t Size() const { return Index(repeats - 1, kRepeatLanes - 1) + 1; }
  void Use(Access access) const { tensor.Use(kVector, access, 0, Size() * sizeof(float)); }

  // The documents let a source be the very elements that are written, and no others of them.
  void UseAsSourceOf(const Strided& to) const {
    const float *own = tensor.data, *written = to.tensor.data;
    const bool apart = own + Size() <= written || written + to.Size() <= own;
    const bool same =
        own == written && unitStride == to.unitStride && repeatStride == to.repeatStride;
    Require(apart || same, "a vector source overlaps the destination");
    if (apart) Use(Access::kRead);
  }
};

inline void CountRepeats(uint64_t mask, int64_t repeats) {
  Require(mask == kRepeatLanes, "only whole repeats are modelled");
  Require(1 <= repeats && repeats <= 255, "a vector count is out of range");
  ++CoreCounts().vectorInstructions;
}

inline void Multiply(const Local<float>& to, const Local<float>& a, const Local<float>& b,
                     uint64_t mask, uint8_t repeats, const AscendC::BinaryRepeatParams& strides,
                     bool adds) {
  CountRepeats(mask, repeats);
  const Strided product{to, repeats, strides.dstBlkStride, strides.dstRepStride};
  const Strided x{a, repeats, strides.src0BlkStride, strides.src0RepStride};
  const Strided y{b, repeats, strides.src1BlkStride, strides.src1RepStride};
  x.UseAsSourceOf(product);
  y.UseAsSourceOf(product);
  product.Use(Access::kWrite);
  for (size_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t lane = 0; lane < kRepeatLanes; ++lane) {
      float& own = product.At(repeat, lane);
      own = x.At(repeat, lane) * y.At(repeat, lane) + (adds ? own : 0);
    }
  }
}

}  // namespace standin

namespace AscendC {

inline void Mul(const LocalTensor<float>& to, const LocalTensor<float>& a,
                const LocalTensor<float>& b, uint64_t mask, const uint8_t repeats,
                const BinaryRepeatParams& strides) {
  standin::Multiply(to, a, b, mask, repeats, strides, false);
}

inline void MulAddDst(const LocalTensor<float>& to, const LocalTensor<float>& a,
                      const LocalTensor<float>& b, uint64_t mask, const uint8_t repeats,
                      const BinaryRepeatParams& strides) {
  standin::Multiply(to, a, b, mask, repeats, strides, true);
}

// Each repeat's sum. The destination's stride counts elements.
inline void WholeReduceSum(const LocalTensor<float>& to, const LocalTensor<float>& from,
                           const int32_t mask, const int32_t repeats, const int32_t toStride,
                           const int32_t unitStride, const int32_t repeatStride) {
  standin::Require(mask == standin::kRepeatLanes && toStride == 1, "only whole repeats are modelled");
  standin::Require(1 <= repeats && repeats <= 255, "a vector count is out of range");
  const standin::Strided x{from, size_t(repeats), size_t(unitStride), size_t(repeatStride)};
  standin::Instruction<float> instruction(to, repeats);
  instruction.Source(from, x.Size(), false);
  instruction.Write([&](size_t repeat) {
    float sum = 0;
    for (size_t lane = 0; lane < standin::kRepeatLanes; ++lane) sum += x.At(repeat, lane);
    return sum;
  });
}

// Each repeat fills eight units, each with copies of one element.
inline void Brcb(const LocalTensor<float>& to, const LocalTensor<float>& from,
                 const uint8_t repeats, const BrcbRepeatParams& strides) {
  standin::Require(strides.dstBlkStride == 1 && strides.dstRepStride == 8,
                   "only Brcb without gaps is modelled");
  standin::Instruction<float> instruction(to, repeats * standin::kRepeatLanes);
  const float* x = instruction.Source(from, repeats * standin::kUnitLanes, false);
  instruction.Write([&](size_t i) { return x[i / standin::kUnitLanes]; });
}

}  // namespace AscendC
