#include "core.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <unordered_map>
#include <utility>

namespace standin {
namespace {

constexpr size_t kLine = 64;  // bytes; the data cache writes back whole lines
constexpr size_t kWord = 4;   // bytes that share a history: smaller types are judged too strictly
constexpr size_t kMaxBuffers = 64;
constexpr int32_t kUsableFlagIds = 6;
constexpr int32_t kNobody = -1, kSeveral = -2;

// A vector clock: for each pipe, how many of its instructions are known to be complete.
using Clock = std::array<uint32_t, kPipes>;

struct History {
  Pipe writer = kScalar;
  uint32_t writtenAt = 0;
  Clock readAt{};
};

struct GmWord {
  History history;  // within the block that touched it last
  int32_t toucher = kNobody, writer = kNobody, last = kNobody;
};

struct GmLine {
  std::array<GmWord, kLine / kWord> words;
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
  Counts counts{};
  Clock issued{};
  std::array<Clock, kPipes> known{};
  std::optional<Clock> flags[kPipes][kPipes][kUsableFlagIds];  // from, to, id
  uint32_t takenAt[kPipes][kPipes][kUsableFlagIds] = {};        // by the clock of `to`
  int32_t flagsSet = 0;
  std::unordered_map<uintptr_t, CacheLine> cache;
};

struct Launch {
  uint32_t blocks;
  const std::vector<Extent>& memory;
  std::unordered_map<uintptr_t, GmLine> lines;
  std::vector<History> ubHistory;  // of the block that is running
  Core core;
};

thread_local Launch* launch = nullptr;

std::atomic<uint32_t> nextLaunchError{0};
std::mutex lastCountsLock;
std::map<std::string, std::vector<Counts>> lastCounts;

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

void Order(History& word, Pipe pipe, Access access, uint32_t now, const Clock& known) {
  Require(word.writtenAt <= known[word.writer],
          "an access is not ordered after the last write to that byte: an event is missing");
  if (access == Access::kRead) {
    word.readAt[pipe] = now;
    return;
  }
  for (int reader = 0; reader < kPipes; ++reader) {
    Require(word.readAt[reader] <= known[reader],
            "a write is not ordered after the last read of that byte: an event is missing");
  }
  word = {pipe, now, {}};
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

void CheckWord(GmWord& word, Pipe pipe, Access access, uint32_t now, const Core& core) {
  const int32_t block = core.index;
  Note(word.toucher, block);
  if (access == Access::kWrite) word.writer = block;
  Require(word.writer == kNobody || word.toucher != kSeveral,
          "one block writes a byte that another block touches");
  if (word.last != block) word.history = {};
  word.last = block;
  Order(word.history, pipe, access, now, core.known[pipe]);
}

std::optional<Clock>& Flag(Pipe from, Pipe to, int32_t id) {
  Require(0 <= id && id < kUsableFlagIds, "flag ids run from 0 to 5; 6 and 7 are reserved");
  return launch->core.flags[from][to][id];
}

}  // namespace

std::vector<Counts> RunKernel(uint32_t blocks, const std::vector<Extent>& memory,
                              const std::function<void()>& body) {
  Require(1 <= blocks && blocks <= 65535, "the block count must lie between 1 and 65535");
  std::vector<int32_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  thread_local std::minstd_rand shuffler;  // seeded: a new order each launch, the same each run
  std::shuffle(order.begin(), order.end(), shuffler);

  Launch state{blocks, memory, {}, {}, {}};
  launch = &state;
  std::vector<Counts> counts(blocks);
  for (int32_t block : order) {
    state.ubHistory.clear();
    state.core = Core{};
    state.core.index = block;
    body();
    Require(state.core.flagsSet == 0, "a flag is still set when the kernel ends");
    counts[block] = state.core.counts;
  }
  return counts;
}

uint32_t TakeLaunchError() { return nextLaunchError.exchange(0); }

Counts& CoreCounts() { return launch->core.counts; }

void KeepCounts(const char* kernel, std::vector<Counts> counts) {
  const std::lock_guard<std::mutex> guard(lastCountsLock);
  lastCounts[kernel] = std::move(counts);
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
  launch->ubHistory.resize(core.ubUsed / kWord);
  return start;
}

void TouchUb(Pipe pipe, Access access, const char* address, size_t bytes, const char* end) {
  Require(address >= Ub() && address + bytes <= end, "a UB access is out of bounds");
  const size_t offset = address - Ub();
  Require(pipe == kScalar || offset % kUnit == 0, "a UB operand is not 32-byte aligned");
  const uint32_t now = Issue(pipe);
  const Clock known = launch->core.known[pipe];
  History* history = launch->ubHistory.data();
  for (size_t word = offset / kWord; word * kWord < offset + bytes; ++word) {
    Order(history[word], pipe, access, now, known);
  }
}

void TouchGm(Pipe pipe, Access access, const char* address, size_t bytes, const char* end) {
  const bool allocated = std::any_of(launch->memory.begin(), launch->memory.end(), [&](auto& m) {
    return m.start <= address && address + bytes <= m.start + m.bytes;
  });
  Require(allocated && address + bytes <= end, "a GM access is out of bounds");
  const uint32_t now = Issue(pipe);
  Core& core = launch->core;
  const uintptr_t first = reinterpret_cast<uintptr_t>(address), last = first + bytes;
  for (uintptr_t number = first / kLine; number * kLine < last; ++number) {
    GmLine& line = launch->lines[number];
    CheckLine(line, core.cache[number], pipe, access == Access::kWrite);
    const uintptr_t stop = std::min(last, (number + 1) * kLine);
    for (uintptr_t at = std::max(first - first % kWord, number * kLine); at < stop; at += kWord) {
      CheckWord(line.words[at % kLine / kWord], pipe, access, now, core);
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
  std::optional<Clock>& flag = Flag(from, to, id);
  Require(!flag, "a flag is set twice with no wait in between");
  // The scalar unit issues the new flag, so its own wait is over by then.
  Require(to == kScalar || core.takenAt[from][to][id] <= core.known[from][to],
          "a flag may be set again before the other pipe has taken it");
  flag = core.known[from];
  (*flag)[from] = core.issued[from];
  ++core.flagsSet;
}

void WaitFlag(Pipe from, Pipe to, int32_t id) {
  Core& core = launch->core;
  const std::optional<Clock> flag = std::exchange(Flag(from, to, id), std::nullopt);
  Require(flag.has_value(), "a wait for a flag that is not set would hang");
  --core.flagsSet;
  if (to != kScalar) core.takenAt[from][to][id] = Issue(to);
  Merge(core.known[to], *flag);
  // The scalar unit issues every instruction, so no pipe can start one before its wait is over.
  if (to != kScalar) return;
  for (Clock& known : core.known) Merge(known, *flag);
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

size_t ascend_spec_last_counts(const char* kernel, standin::Counts* counts, size_t room) {
  const std::lock_guard<std::mutex> guard(standin::lastCountsLock);
  const std::vector<standin::Counts>& last = standin::lastCounts[kernel];
  std::copy_n(last.begin(), std::min(room, last.size()), counts);
  return last.size();
}

void ascend_spec_forget_counts() {
  const std::lock_guard<std::mutex> guard(standin::lastCountsLock);
  standin::lastCounts.clear();
}

void ascend_spec_fail_next_launch(uint32_t code) { standin::nextLaunchError = code; }
