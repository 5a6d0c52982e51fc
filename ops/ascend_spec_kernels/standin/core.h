// A checked model of an A2/A3 vector core. kernel_operator.h puts the AscendC names on it.
//
// Instructions take effect at once. What makes that safe to trust is the bookkeeping: each word
// remembers who touched it, and an access that hardware would not order is an error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace standin {

enum Pipe { kScalar, kVector, kCopyIn, kCopyOut, kPipes };
enum class Access { kRead, kWrite };

constexpr size_t kUnit = 32;             // bytes; the granule of UB
constexpr size_t kUbBudget = 184 * 1024;  // the rest of the 192 KiB is the toolkit's
constexpr uint8_t kPoison = 0x7F;

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Require(bool holds, const char* rule) {
  if (!holds) throw Violation(rule);
}

struct Extent {
  const char* start;
  size_t bytes;
};

// What one core did in a launch. ascend_spec/ops/counts.py has the same fields.
struct Counts {
  int64_t scalarAccesses;  // to GM and to UB
  int64_t transfers;       // copies between the two
  int64_t bytes;           // of GM, that they moved
  int64_t vectorInstructions;
};

// Runs `body` once for each block, and gives each block's counts. `memory` is the GM that the
// kernel may touch.
std::vector<Counts> RunKernel(uint32_t blocks, const std::vector<Extent>& memory,
                              const std::function<void()>& body);
uint32_t TakeLaunchError();
Counts& CoreCounts();
void KeepCounts(const char* kernel, std::vector<Counts> counts);

int64_t BlockIndex();
int64_t BlockCount();

void OpenPipe();
void ClosePipe();
char* AllocateUb(size_t bytes);

// `end` is the end of the tensor that `address` came from.
void TouchUb(Pipe pipe, Access access, const char* address, size_t bytes, const char* end);
void TouchGm(Pipe pipe, Access access, const char* address, size_t bytes, const char* end);
void FlushDataCache(const char* line);  // null for the whole cache

void SetFlag(Pipe from, Pipe to, int32_t id);
void WaitFlag(Pipe from, Pipe to, int32_t id);
void Barrier(Pipe pipe);  // kPipes for all

}  // namespace standin

// Copies the counts of up to `room` cores in the kernel's last launch, and returns how many ran.
extern "C" size_t ascend_spec_last_counts(const char* kernel, standin::Counts* counts, size_t room);
extern "C" void ascend_spec_forget_counts();
// The next launch returns this code of the runtime, and queues nothing.
extern "C" void ascend_spec_fail_next_launch(uint32_t code);
