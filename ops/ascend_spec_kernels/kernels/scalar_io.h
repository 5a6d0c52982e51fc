// Scalar access to global memory through a window in UB.
//
// Index arithmetic needs division, which only the scalar unit has. Its own access to GM goes
// through a cache that is not coherent between cores, so all traffic here is DataCopyPad.
#pragma once

#include "kernel_operator.h"

#ifndef ASCEND_SPEC_LAUNCH  // the CPU stand-in brings its own, since <<<>>> is not C++
#define ASCEND_SPEC_LAUNCH(kernel, cores, stream, ...) \
  kernel<<<cores, nullptr, stream>>>(__VA_ARGS__)
#endif

namespace ascend_spec {

constexpr int32_t kWindow = 256;  // elements

__aicore__ inline int32_t Smaller(int32_t a, int32_t b) { return a < b ? a : b; }
__aicore__ inline int32_t Larger(int32_t a, int32_t b) { return a > b ? a : b; }

// Event A_B: pipe B waits until pipe A has finished what it was given.
template <AscendC::HardEvent event>
__aicore__ inline void Order(AscendC::TPipe* pipe) {
  const int32_t id = pipe->FetchEventID(event);
  AscendC::SetFlag<event>(id);
  AscendC::WaitFlag<event>(id);
}

template <typename T, AscendC::TPosition position>
class Window {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR address, int32_t size) {
    pipe_ = pipe;
    size_ = size;
    global_.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address), size);
    pipe->InitBuffer(buffer_, kWindow * sizeof(T));
    local_ = buffer_.template Get<T>();
  }

 protected:
  __aicore__ inline AscendC::DataCopyExtParams Extent() const {
    return {1, static_cast<uint32_t>(count_ * sizeof(T)), 0, 0, 0};
  }

  AscendC::TPipe* pipe_;
  AscendC::TBuf<position> buffer_;
  AscendC::GlobalTensor<T> global_;
  AscendC::LocalTensor<T> local_;
  int32_t size_ = 0;
  int32_t start_ = 0;  // the window holds elements [start_, start_ + count_)
  int32_t count_ = 0;
};

template <typename T>
class Reader : public Window<T, AscendC::TPosition::VECIN> {
 public:
  __aicore__ inline T At(int32_t index) {
    if (index < this->start_ || index >= this->start_ + this->count_) Load(index);
    return this->local_.GetValue(index - this->start_);
  }

 private:
  __aicore__ inline void Load(int32_t index) {
    this->start_ = index;
    this->count_ = Larger(1, Smaller(kWindow, this->size_ - index));
    Order<AscendC::HardEvent::S_MTE2>(this->pipe_);
    AscendC::DataCopyPad(this->local_, this->global_[index], this->Extent(),
                         AscendC::DataCopyPadExtParams<T>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_S>(this->pipe_);
  }
};

// Consecutive elements go out in one copy. Flush before the kernel ends.
template <typename T>
class Writer : public Window<T, AscendC::TPosition::VECOUT> {
 public:
  __aicore__ inline void Put(int32_t index, T value) {
    if (index != this->start_ + this->count_ || this->count_ == kWindow) {
      Flush();
      this->start_ = index;
    }
    this->local_.SetValue(this->count_++, value);
  }

  __aicore__ inline void Fill(int32_t begin, int32_t end, T value) {
    for (int32_t index = begin; index < end; ++index) Put(index, value);
  }

  __aicore__ inline void Flush() {
    if (this->count_ == 0) return;
    Order<AscendC::HardEvent::S_MTE3>(this->pipe_);
    AscendC::DataCopyPad(this->global_[this->start_], this->local_, this->Extent());
    Order<AscendC::HardEvent::MTE3_S>(this->pipe_);
    this->start_ += this->count_;
    this->count_ = 0;
  }
};

}  // namespace ascend_spec
