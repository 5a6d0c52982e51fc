// Scalar access to global memory through a window in UB, for the few values of each request.
#pragma once

#include "common.h"

namespace ascend_spec {

constexpr int32_t kMaxWindow = 256;  // elements

template <AscendC::TPosition position>
class Window {
 public:
  // `run` is how many consecutive elements this core uses, so that it copies no others.
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR address, int32_t size, int32_t run) {
    pipe_ = pipe;
    size_ = size;
    capacity_ = Smaller(run, kMaxWindow);
    Attach(global_, address, size);
    pipe->InitBuffer(buffer_, capacity_ * sizeof(int32_t));
    local_ = buffer_.template Get<int32_t>();
  }

 protected:
  AscendC::TPipe* pipe_;
  AscendC::TBuf<position> buffer_;
  Ints global_;
  AscendC::LocalTensor<int32_t> local_;
  int32_t size_ = 0;
  int32_t capacity_ = 0;
  int32_t start_ = 0;  // the window holds elements [start_, start_ + count_)
  int32_t count_ = 0;
};

class Reader : public Window<AscendC::TPosition::VECIN> {
 public:
  __aicore__ inline int32_t At(int32_t index) {
    if (index < start_ || index >= start_ + count_) Load(index);
    return local_.GetValue(index - start_);
  }

 private:
  __aicore__ inline void Load(int32_t index) {
    start_ = index;
    count_ = Larger(1, Smaller(capacity_, size_ - index));
    Order<AscendC::HardEvent::S_MTE2>(pipe_);
    AscendC::DataCopyPad(local_, global_[index], Extent<int32_t>(count_),
                         AscendC::DataCopyPadExtParams<int32_t>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_S>(pipe_);
  }
};

// Consecutive elements go out in one copy. Flush before the kernel ends.
class Writer : public Window<AscendC::TPosition::VECOUT> {
 public:
  __aicore__ inline void Put(int32_t index, int32_t value) {
    if (index != start_ + count_ || count_ == capacity_) {
      Flush();
      start_ = index;
    }
    local_.SetValue(count_++, value);
  }

  __aicore__ inline void Flush() {
    if (count_ == 0) return;
    Order<AscendC::HardEvent::S_MTE3>(pipe_);
    AscendC::DataCopyPad(global_[start_], local_, Extent<int32_t>(count_));
    Order<AscendC::HardEvent::MTE3_S>(pipe_);
    start_ += count_;
    count_ = 0;
  }
};

// A few values that are copied exactly as asked, for memory that this launch also writes.
template <typename T>
class Record {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, int32_t capacity) {
    pipe_ = pipe;
    pipe->InitBuffer(buffer_, capacity * sizeof(T));
    local_ = buffer_.template Get<T>();
  }

  __aicore__ inline T Get(int32_t index) const { return local_.GetValue(index); }
  __aicore__ inline void Set(int32_t index, T value) const { local_.SetValue(index, value); }

  __aicore__ inline void Load(const AscendC::GlobalTensor<T>& from, int32_t count) {
    Order<AscendC::HardEvent::S_MTE2>(pipe_);
    AscendC::DataCopyPad(local_, from, Extent<T>(count),
                         AscendC::DataCopyPadExtParams<T>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_S>(pipe_);
  }

  __aicore__ inline void Store(const AscendC::GlobalTensor<T>& to, int32_t count) {
    Order<AscendC::HardEvent::S_MTE3>(pipe_);
    AscendC::DataCopyPad(to, local_, Extent<T>(count));
    Order<AscendC::HardEvent::MTE3_S>(pipe_);
  }

 private:
  AscendC::TPipe* pipe_;
  AscendC::TBuf<AscendC::TPosition::VECIN> buffer_;
  AscendC::LocalTensor<T> local_;
};

}  // namespace ascend_spec
