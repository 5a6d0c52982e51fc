// The vector instructions that our kernels use, in their "first `count` elements" form.
// vector_floats.h has those that only floats have. kernel_operator.h includes both.
#pragma once

namespace standin {

template <typename T>
using Local = AscendC::LocalTensor<T>;

template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, float>, float, int64_t>;

// One instruction. It checks each operand, and gives its elements.
template <typename T>
class Instruction {
 public:
  Instruction(const Local<T>& to, int64_t count) : to_(to), count_(count) {
    // An instruction repeats up to 255 times over 256 bytes. The vendor's library takes more for
    // some calls, but wraps around for others, such as Gather.
    Require(0 <= count && count * sizeof(T) <= 255 * 256, "a vector count is out of range");
    ++CoreCounts().vectorInstructions;
  }

  // `mayBeTarget`: the source may be the very elements that are written, though never some of them.
  template <typename U>
  const U* Source(const Local<U>& from, size_t count, bool mayBeTarget) {
    const char* source = reinterpret_cast<char*>(from.data);
    const char* to = reinterpret_cast<char*>(to_.data);
    const bool apart = source + count * sizeof(U) <= to || to + count_ * sizeof(T) <= source;
    Require(apart || (mayBeTarget && source == to), "a vector source overlaps the destination");
    if (apart) from.Use(kVector, Access::kRead, 0, count * sizeof(U));  // else the write is checked
    return from.data;
  }

  template <typename Function>
  void Write(Function element) {
    to_.Use(kVector, Access::kWrite, 0, count_ * sizeof(T));
    for (size_t i = 0; i < count_; ++i) {
      const Wide<T> value = element(i);
      // The vendor does not say whether an integer wraps around or saturates.
      Require(std::is_same_v<T, float> || value == static_cast<T>(value),
              "a vector result overflows its type");
      to_.data[i] = static_cast<T>(value);
    }
  }

 private:
  const Local<T>& to_;
  size_t count_;
};

template <typename T>
constexpr bool kHasArithmetic =
    std::is_same_v<T, int16_t> || std::is_same_v<T, int32_t> || std::is_same_v<T, float>;

template <typename T, typename Function>
void WithScalar(const Local<T>& to, const Local<T>& from, Wide<T> value, int32_t count,
                Function f) {
  static_assert(kHasArithmetic<T>, "the vector unit has no such type");
  Instruction<T> instruction(to, count);
  const T* x = instruction.Source(from, count, true);
  instruction.Write([&](size_t i) { return f(Wide<T>{x[i]}, value); });
}

template <typename T, typename Function>
void WithVector(const Local<T>& to, const Local<T>& a, const Local<T>& b, int32_t count,
                Function f) {
  static_assert(kHasArithmetic<T>, "the vector unit has no such type");
  Instruction<T> instruction(to, count);
  const T *x = instruction.Source(a, count, true), *y = instruction.Source(b, count, true);
  instruction.Write([&](size_t i) { return f(Wide<T>{x[i]}, Wide<T>{y[i]}); });
}

}  // namespace standin

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT };

#define STANDIN_WITH_SCALAR(Name, result)                                                        \
  template <typename T>                                                                          \
  void Name(const LocalTensor<T>& to, const LocalTensor<T>& from, const T& value,                \
            const int32_t& count) {                                                              \
    standin::WithScalar(to, from, value, count, [](auto x, auto y) { return result; });          \
  }
#define STANDIN_WITH_VECTOR(Name, result)                                                        \
  template <typename T>                                                                          \
  void Name(const LocalTensor<T>& to, const LocalTensor<T>& a, const LocalTensor<T>& b,          \
            const int32_t& count) {                                                              \
    standin::WithVector(to, a, b, count, [](auto x, auto y) { return result; });                 \
  }

STANDIN_WITH_SCALAR(Adds, x + y)
STANDIN_WITH_SCALAR(Muls, x * y)
STANDIN_WITH_SCALAR(Mins, std::min(x, y))
STANDIN_WITH_SCALAR(Maxs, std::max(x, y))
STANDIN_WITH_VECTOR(Add, x + y)
STANDIN_WITH_VECTOR(Sub, x - y)
STANDIN_WITH_VECTOR(Mul, x * y)
STANDIN_WITH_VECTOR(Max, std::max(x, y))

#undef STANDIN_WITH_SCALAR
#undef STANDIN_WITH_VECTOR

template <typename T>
void ShiftRight(const LocalTensor<T>& to, const LocalTensor<T>& from, const T& bits,
                const int32_t& count) {
  standin::Require(0 <= bits && bits <= T{8 * sizeof(T)}, "a shift exceeds the width of its type");
  standin::WithScalar(to, from, bits, count, [](int64_t x, int64_t y) { return x >> y; });
}

template <typename T>
void Duplicate(const LocalTensor<T>& to, const T& value, const int32_t& count) {
  static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 2 || sizeof(T) == 4),
                "the vector unit has no such type");
  standin::Instruction<T>(to, count).Write([&](size_t) { return value; });
}

// As in the vendor's library, the scalar unit writes the first 32 bytes. Then one addition makes
// each further unit of the first 256 bytes, and one each further 256 bytes.
template <typename T>
void CreateVecIndex(LocalTensor<T> to, const T& first, uint32_t count) {
  static_assert(standin::kHasArithmetic<T>, "the vector unit has no such type");
  for (uint32_t i = 0; i < count && i < standin::kUnit / sizeof(T); ++i) to.SetValue(i, first + i);
  SetFlag<HardEvent::S_V>(0);
  WaitFlag<HardEvent::S_V>(0);
  standin::Instruction<T>(to, count).Write([&](int64_t i) { return first + i; });
  const int64_t units = standin::WholeUnits(count * sizeof(T)) / standin::kUnit;
  const int64_t additions = std::min<int64_t>(units, 8) - 1 + (units + 7) / 8 - 1;
  standin::CoreCounts().vectorInstructions += std::max<int64_t>(additions, 0) - 1;
}

template <typename T>
void Gather(const LocalTensor<T>& to, const LocalTensor<T>& from,
            const LocalTensor<uint32_t>& byteOffsets, const uint32_t base, const uint32_t count) {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 2 || sizeof(T) == 4),
                "the vector unit has no such type");
  standin::Instruction<T> instruction(to, count);
  const uint32_t* offsets = instruction.Source(byteOffsets, count, false);
  const auto index = [&](size_t i) { return (size_t{base} + offsets[i]) / sizeof(T); };
  size_t reach = 0;
  for (size_t i = 0; i < count; ++i) {
    standin::Require((base | offsets[i]) % sizeof(T) == 0, "a Gather offset splits an element");
    reach = std::max(reach, index(i) + 1);
  }
  from.Use(standin::kVector, standin::Access::kRead, 0, reach * sizeof(T));  // bounds come first
  const T* x = instruction.Source(from, reach, false);
  instruction.Write([&](size_t i) { return x[index(i)]; });
}

inline void Cast(const LocalTensor<int64_t>& to, const LocalTensor<int32_t>& from, const RoundMode&,
                 const uint32_t count) {
  standin::Instruction<int64_t> instruction(to, count);
  const int32_t* x = instruction.Source(from, count, false);
  instruction.Write([&](size_t i) { return x[i]; });
}

}  // namespace AscendC
