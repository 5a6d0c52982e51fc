#include "core.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <tuple>
#include <unordered_map>

namespace standin {
namespace {

constexpr size_t kLine = 64;  // bytes; the data cache writes back whole lines
constexpr size_t kMaxBuffers = 64;
constexpr int32_t kUsableFlagIds = 6;
constexpr int32_t kNobody = -1, kSeveral = -2;

// A vector clock: for each pipe, how many of its instructions are known to be complete.
using Clock = std::array<uint32_t, kPipes>;

struct ByteHistory {
  Pipe writer = kScalar;
  uint32_t writtenAt = 0;
  Clock readAt{};
};

struct GmByte {
  ByteHistory history;  // within the block that touched it last
  int32_t toucher = kNobody, writer = kNobody, last = kNobody;
};

struct GmLine {
  std::array<GmByte, kLine> bytes;
  int32_t writer = kNobody;
  bool scalarWritten = false;
};

// A line as one core's data cache knows it, since the last flush.
struct CacheLine {
  bool dirty = false, copiedOver = false;
};

struct Core {
  int32_t index = 0;
  size_t ubUsed = 0, buffers = 0;
  bool pipeOpen = false;
  std::vector<ByteHistory> ubHistory;
  Clock issued{};
  std::array<Clock, kPipes> known{};
  std::map<std::tuple<Pipe, Pipe, int32_t>, Clock> flags;
  std::unordered_map<uintptr_t, CacheLine> cache;
};

struct Launch {
  uint32_t blocks;
  const std::vector<Extent>& memory;
  std::unordered_map<uintptr_t, GmLine> lines;
  Core core;
};

thread_local Launch* launch = nullptr;

char* Ub() {
  struct alignas(kUnit) Bytes {
    char data[kUbBudget];
  };
  thread_local auto ub = std::make_unique<Bytes>();
  return ub->data;
}

void Merge(Clock& into, const Clock& from) {
  for (int pipe = 0; pipe < kPipes; ++pipe) into[pipe] = std::max(into[pipe], from[pipe]);
}

// The scalar unit runs in order. Instructions of any other pipe may overlap each other.
uint32_t Issue(Pipe pipe) {
  Core& core = launch->core;
  ++core.issued[pipe];
  if (pipe == kScalar) core.known[kScalar][kScalar] = core.issued[kScalar];
  return core.issued[pipe];
}

void Order(ByteHistory& byte, Pipe pipe, Access access, uint32_t now) {
  const Clock& known = launch->core.known[pipe];
  Require(byte.writtenAt <= known[byte.writer],
          "an access is not ordered after the last write to that byte: an event is missing");
  if (access == Access::kRead) {
    byte.readAt[pipe] = now;
    return;
  }
  for (int reader = 0; reader < kPipes; ++reader) {
    Require(byte.readAt[reader] <= known[reader],
            "a write is not ordered after the last read of that byte: an event is missing");
  }
  byte = {pipe, now, {}};
}

void Note(int32_t& who, int32_t block) { who = who == kNobody || who == block ? block : kSeveral; }

void CheckLine(GmLine& line, CacheLine& cache, Pipe pipe, bool write) {
  const int32_t block = launch->core.index;
  if (write) Note(line.writer, block);
  line.scalarWritten |= write && pipe == kScalar;
  Require(!line.scalarWritten || line.writer != kSeveral,
          "two blocks write one 64-byte line, one of them through its data cache");
  if (pipe == kScalar) {
    cache.dirty |= write;
    Require(!cache.copiedOver, "scalar access to a line written by a copy, with no cache flush");
  } else {
    cache.copiedOver |= write;
    Require(!cache.dirty, "a copy touches a line written by the scalar unit, with no cache flush");
  }
}

void CheckByte(GmByte& byte, Pipe pipe, Access access, uint32_t now) {
  const int32_t block = launch->core.index;
  Note(byte.toucher, block);
  if (access == Access::kWrite) byte.writer = block;
  Require(byte.writer == kNobody || byte.toucher != kSeveral,
          "one block writes a byte that another block touches");
  if (byte.last != block) byte.history = {};
  byte.last = block;
  Order(byte.history, pipe, access, now);
}

}  // namespace

void RunKernel(uint32_t blocks, const std::vector<Extent>& memory,
               const std::function<void()>& body) {
  Require(1 <= blocks && blocks <= 65535, "the block count must lie between 1 and 65535");
  std::vector<int32_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  thread_local std::minstd_rand shuffler;  // seeded: a new order each launch, the same each run
  std::shuffle(order.begin(), order.end(), shuffler);

  Launch state{blocks, memory, {}, {}};
  launch = &state;
  for (int32_t block : order) {
    state.core = Core{};
    state.core.index = block;
    body();
    Require(state.core.flags.empty(), "a flag is still set when the kernel ends");
  }
}

int64_t BlockIndex() { return launch->core.index; }
int64_t BlockCount() { return launch->blocks; }

void OpenPipe() {
  Require(!launch->core.pipeOpen, "only one TPipe may exist at a time");
  launch->core.pipeOpen = true;
}

void ClosePipe() { launch->core.pipeOpen = false; }

char* AllocateUb(size_t bytes) {
  Core& core = launch->core;
  Require(bytes > 0, "InitBuffer needs a length above 0");
  Require(++core.buffers <= kMaxBuffers, "a kernel may hold 64 buffers at most");
  Require(core.ubUsed + bytes <= kUbBudget, "the buffers exceed the 184 KiB of UB");
  char* start = Ub() + core.ubUsed;
  std::memset(start, kPoison, bytes);
  core.ubUsed += bytes;
  core.ubHistory.resize(core.ubUsed);
  return start;
}

void TouchUb(Pipe pipe, Access access, const char* address, size_t bytes, const char* end) {
  Require(address >= Ub() && address + bytes <= end, "a UB access is out of bounds");
  const size_t offset = address - Ub();
  Require(pipe == kScalar || offset % kUnit == 0, "a UB operand is not 32-byte aligned");
  const uint32_t now = Issue(pipe);
  for (size_t i = 0; i < bytes; ++i) Order(launch->core.ubHistory[offset + i], pipe, access, now);
}

void TouchGm(Pipe pipe, Access access, const char* address, size_t bytes, const char* end) {
  const bool allocated = std::any_of(launch->memory.begin(), launch->memory.end(), [&](auto& m) {
    return m.start <= address && address + bytes <= m.start + m.bytes;
  });
  Require(allocated && address + bytes <= end, "a GM access is out of bounds");
  const uint32_t now = Issue(pipe);
  const uintptr_t first = reinterpret_cast<uintptr_t>(address), last = first + bytes;
  for (uintptr_t number = first / kLine; number * kLine < last; ++number) {
    GmLine& line = launch->lines[number];
    CheckLine(line, launch->core.cache[number], pipe, access == Access::kWrite);
    const uintptr_t stop = std::min(last, (number + 1) * kLine);
    for (uintptr_t at = std::max(first, number * kLine); at < stop; ++at) {
      CheckByte(line.bytes[at % kLine], pipe, access, now);
    }
  }
}

void FlushDataCache(const char* line) {
  if (line) {
    launch->core.cache.erase(reinterpret_cast<uintptr_t>(line) / kLine);
  } else {
    launch->core.cache.clear();
  }
}

void SetFlag(Pipe from, Pipe to, int32_t id) {
  Core& core = launch->core;
  Require(0 <= id && id < kUsableFlagIds, "flag ids run from 0 to 5; 6 and 7 are reserved");
  Clock complete = core.known[from];
  complete[from] = core.issued[from];
  Require(core.flags.emplace(std::tuple(from, to, id), complete).second,
          "a flag is set twice with no wait in between");
}

void WaitFlag(Pipe from, Pipe to, int32_t id) {
  Core& core = launch->core;
  auto flag = core.flags.extract({from, to, id});
  Require(!flag.empty(), "a wait for a flag that is not set would hang");
  Merge(core.known[to], flag.mapped());
  // The scalar unit issues every instruction, so no pipe can start one before its wait is over.
  if (to != kScalar) return;
  for (Clock& known : core.known) Merge(known, flag.mapped());
}

void Barrier(Pipe pipe) {
  Core& core = launch->core;
  if (pipe == kPipes) {
    core.known.fill(core.issued);
  } else {
    core.known[pipe][pipe] = core.issued[pipe];
  }
}

}  // namespace standin
