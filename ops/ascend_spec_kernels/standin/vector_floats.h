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

// To the nearest, and a tie to the even one.
inline void Round(float x, bfloat16_t& to) {
  uint32_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  to.bits = std::isnan(x) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline void Round(float x, half& to) {
  const float size = std::min(std::fabs(x), 65536.0f);
  const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
  const int digits = std::isnan(x) ? 0 : std::lrint(std::ldexp(size, 10 - exponent));
  to.bits = std::isnan(x) ? 0x7E00 : std::signbit(x) << 15 | (((exponent + 14) << 10) + digits);
}

}  // namespace standin

namespace AscendC {

enum class CMPMODE { GT, GE, EQ, LE };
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

template <typename Narrow, typename = decltype(standin::Widened(Narrow{}))>
void Cast(const LocalTensor<Narrow>& to, const LocalTensor<float>& from, const RoundMode& mode,
          const uint32_t count) {
  standin::Require(mode == RoundMode::CAST_RINT, "only CAST_RINT narrows to both half types");
  standin::Require(count * sizeof(float) <= 255 * 256, "a vector count is out of range");
  const auto bits = to.template ReinterpretCast<uint16_t>();
  standin::Instruction<uint16_t> instruction(bits, count);
  const float* x = instruction.Source(from, count, false);
  instruction.Write([&](size_t i) {
    Narrow rounded;
    standin::Round(x[i], rounded);
    return rounded.bits;
  });
}

inline void Div(const LocalTensor<float>& to, const LocalTensor<float>& a,
                const LocalTensor<float>& b, const int32_t& count) {
  standin::WithVector(to, a, b, count, [](float x, float y) { return x / y; });
}

inline void CompareScalar(const LocalTensor<uint8_t>& to, const LocalTensor<float>& from,
                          const float value, CMPMODE mode, uint32_t count) {
  standin::Require(count * sizeof(float) % 256 == 0, "a comparison takes multiples of 256 bytes");
  standin::Require(count * sizeof(float) <= 255 * 256, "a vector count is out of range");
  standin::Instruction<uint8_t> instruction(to, count / 8);
  const float* x = instruction.Source(from, count, false);
  const bool takesAbove = mode == CMPMODE::GT || mode == CMPMODE::GE;
  instruction.Write([&](size_t byte) {
    int bits = 0;
    for (int bit = 0; bit < 8; ++bit) {
      const float own = x[8 * byte + bit];
      const bool isBeyond = takesAbove ? own > value : mode == CMPMODE::LE && own < value;
      bits |= (isBeyond || (mode != CMPMODE::GT && own == value)) << bit;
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
