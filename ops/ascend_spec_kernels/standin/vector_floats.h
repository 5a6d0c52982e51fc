// The vector instructions that an A2 or A3 has for floats, and not for integers.
#pragma once

#include <cmath>

namespace standin {

// Masks are little-endian: bit i % 8 of byte i / 8 is element i's.
inline bool Bit(const void* mask, size_t i) {
  return static_cast<const uint8_t*>(mask)[i / 8] >> (i % 8) & 1;
}

inline float Widened(bfloat16_t x) {
  const uint32_t bits = uint32_t{x.bits} << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline float Widened(half x) {
  const int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
  const float digits = fraction + (exponent ? 1024 : 0);
  const float finite = std::ldexp(digits, std::max(exponent, 1) - 25);
  const float size = exponent < 31 ? finite : fraction ? NAN : INFINITY;
  return x.bits >> 15 ? -size : size;
}

}  // namespace standin

namespace AscendC {

enum class CMPMODE { GT, GE, EQ };
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE };

struct GatherMaskParams {
  uint8_t src0BlockStride;
  uint16_t repeatTimes, src0RepeatStride;
  uint8_t src1RepeatStride;
};

inline void Exp(const LocalTensor<float>& to, const LocalTensor<float>& from,
                const int32_t& count) {
  standin::WithScalar(to, from, 0, count, [](float x, float) { return std::exp(x); });
}

template <typename Narrow, typename = decltype(standin::Widened(Narrow{}))>
void Cast(const LocalTensor<float>& to, const LocalTensor<Narrow>& from, const RoundMode&,
          const uint32_t count) {
  standin::Instruction<float> instruction(to, count);
  const Narrow* x = instruction.Source(from, count, false);
  instruction.Write([&](size_t i) { return standin::Widened(x[i]); });
}

inline void CompareScalar(const LocalTensor<uint8_t>& to, const LocalTensor<float>& from,
                          const float value, CMPMODE mode, uint32_t count) {
  standin::Require(count * sizeof(float) % 256 == 0, "a comparison takes multiples of 256 bytes");
  standin::Require(count * sizeof(float) <= 255 * 256, "a vector count is out of range");
  standin::Instruction<uint8_t> instruction(to, count / 8);
  const float* x = instruction.Source(from, count, false);
  const bool takesAbove = mode != CMPMODE::EQ, takesEqual = mode != CMPMODE::GT;
  instruction.Write([&](size_t byte) {
    int bits = 0;
    for (int bit = 0; bit < 8; ++bit) {
      const float own = x[8 * byte + bit];
      bits |= ((takesAbove && own > value) || (takesEqual && own == value)) << bit;
    }
    return bits;
  });
}

// The vendor's library first writes `other` into the toolkit's part of UB, with one instruction.
inline void Select(const LocalTensor<float>& to, const LocalTensor<uint8_t>& mask,
                   const LocalTensor<float>& from, float other, SELMODE, uint32_t count) {
  ++standin::CoreCounts().vectorInstructions;
  standin::Instruction<float> instruction(to, count);
  const uint8_t* bits = instruction.Source(mask, (count + 7) / 8, false);
  const float* x = instruction.Source(from, count, true);
  instruction.Write([&](size_t i) { return standin::Bit(bits, i) ? x[i] : other; });
}

// The documents do not say what follows the gathered elements, so here it is poison.
inline void GatherMask(const LocalTensor<float>& to, const LocalTensor<float>& from,
                       const LocalTensor<uint32_t>& mask, const bool counts, const uint32_t count,
                       const GatherMaskParams& strides, uint64_t& gathered) {
  standin::Require(counts && count >= 1, "GatherMask is modelled in counter mode, from 1 element");
  standin::Require(strides.src0BlockStride == 1 && strides.repeatTimes == 1,
                   "only one repeat of GatherMask means the same on every chip");
  standin::Instruction<float> instruction(to, count);
  const uint32_t* bits = instruction.Source(mask, (count + 31) / 32, false);
  const float* x = instruction.Source(from, count, false);
  float poison;
  std::memset(&poison, standin::kPoison, sizeof poison);
  size_t next = 0;
  gathered = 0;
  instruction.Write([&](size_t) {
    while (next < count && !standin::Bit(bits, next)) ++next;
    gathered += next < count;
    return next < count ? x[next++] : poison;
  });
}

}  // namespace AscendC
