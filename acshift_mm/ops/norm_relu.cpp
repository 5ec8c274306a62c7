// A batch norm, a residual and a ReLU in one pass over a channels-last map, and their gradients.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

using Index = int64_t;

// The ReLU keeps one bit per element: a word per channel for each tile of 32 pixels.
constexpr Index TILE = 32;
constexpr Index MIN_PER_THREAD = 16384;

struct Shape {
  Index threads, pixels, channels, is_bfloat16;

  Index parts() const { return std::clamp<Index>(pixels * channels / MIN_PER_THREAD, 1, threads); }
};

struct BFloat16 {
  uint16_t bits;
};

inline float load(const float* from) { return *from; }
inline void store(float* to, float value) { *to = value; }

inline float load(const BFloat16* from) {
  const uint32_t bits = uint32_t(from->bits) << 16;
  float value;
  std::memcpy(&value, &bits, 4);
  return value;
}

inline void store(BFloat16* to, float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  const uint32_t nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  to->bits = (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : nearest_even;
}

// Runs work(begin, end) over a pixel's channels, and asks for the memory that `rows` reach next.
// The hardware's own prefetching stops at each page.
template <class Work, class... T>
inline void along(Index channels, Work work, const T*... rows) {
  constexpr Index STEP = 64, AHEAD = 2048;
  Index c = 0;
  for (; c + STEP <= channels; c += STEP) {
    const auto ask = [=](auto* row) {
      for (size_t at = 0; at < STEP * sizeof(*row); at += 64)
        __builtin_prefetch((const char*)(row + c) + AHEAD + at);
    };
    (ask(rows), ...);
    work(c, c + STEP);
  }
  work(c, channels);
}

// Gives each thread a run of whole tiles, as work(part, first pixel, end pixel).
template <class Work>
void in_parallel(const Shape& s, Work work) {
  const Index parts = s.parts(), tiles = (s.pixels + TILE - 1) / TILE;
#pragma omp parallel for num_threads(s.threads) if (parts > 1)
  for (Index part = 0; part < parts; ++part)
    work(part, tiles * part / parts * TILE, std::min(tiles * (part + 1) / parts * TILE, s.pixels));
}

// Two sums per channel over all pixels: in float within a tile, and in double across tiles.
// add(pixel, first sums, second sums) adds one pixel.
template <class Add>
std::vector<double> sum_pixels(const Shape& s, Add add) {
  const Index count = 2 * s.channels;
  std::vector<double> sums(s.parts() * count);
  in_parallel(s, [&](Index part, Index begin, Index end) {
    std::vector<float> room(count + 16);
    float* tile = (float*)((uintptr_t(room.data()) + 63) / 64 * 64);
    std::vector<double> own(count);
    for (Index p = begin; p < end; ++p) {
      add(p, tile, tile + s.channels);
      if ((p + 1) % TILE == 0 || p + 1 == end)
        for (Index i = 0; i < count; ++i) own[i] += tile[i], tile[i] = 0;
    }
    std::copy(own.begin(), own.end(), sums.begin() + part * count);
  });
  for (size_t i = count; i < sums.size(); ++i) sums[i % count] += sums[i];
  return sums;
}

// Sums are taken around the first pixel, so that a large mean does not swallow the variance.
template <class T>
void measure(const Shape& s, const T* x, float* mean, float* variance) {
  const Index C = s.channels;
  const auto sums = sum_pixels(s, [=](Index p, float* first, float* second) {
    const T* in = x + p * C;
    along(C, [=](Index begin, Index end) {
#pragma omp simd
      for (Index c = begin; c < end; ++c) {
        const float distance = load(in + c) - load(x + c);
        first[c] += distance, second[c] += distance * distance;
      }
    }, in);
  });
  for (Index c = 0; c < C; ++c) {
    const double offset = sums[c] / s.pixels;
    mean[c] = load(x + c) + offset;
    variance[c] = std::max(sums[C + c] / s.pixels - offset * offset, 0.0);
  }
}

template <bool ADDS, class T>
void activate(const Shape& s, const T* x, const float* scale, const float* offset,
              const T* residual, bool relu, T* y, uint32_t* marks) {
  const Index C = s.channels;
  const float limit = relu ? 0 : NAN;  // No value is at or below NaN.
  in_parallel(s, [=](Index, Index first, Index last) {
    for (Index p = first; p < last; ++p) {
      const T *in = x + p * C, *other = ADDS ? residual + p * C : in;
      T* out = y + p * C;
      uint32_t *mark = marks + p / TILE * C, bit = 1u << p % TILE;
      along(C, [=](Index begin, Index end) {
#pragma omp simd
        for (Index c = begin; c < end; ++c) {
          const float value = load(in + c) * scale[c] + offset[c] + (ADDS ? load(other + c) : 0);
          mark[c] = (mark[c] & (bit - 1)) | (value <= limit ? 0 : bit);
          store(out + c, value <= limit ? 0 : value);  // A NaN stays one.
        }
      }, in, other, out);
    }
  });
}

template <class T>
void forward(const Shape& s, const T* x, const T* residual, const float* weight, const float* bias,
             float* statistics, bool of_batch, float eps, bool relu, T* y, uint32_t* marks) {
  const Index C = s.channels;
  if (of_batch) measure(s, x, statistics, statistics + C);
  std::vector<float> scale(C), offset(C);
  for (Index c = 0; c < C; ++c) {
    scale[c] = weight[c] / std::sqrt(statistics[C + c] + eps);
    offset[c] = bias[c] - statistics[c] * scale[c];
  }
  (residual ? activate<true, T> : activate<false, T>)(s, x, scale.data(), offset.data(), residual,
                                                      relu, y, marks);
}

// `x` is null where no gradient depends on it. `grad_norm` is the weight's, then the bias's.
template <class T>
void backward(const Shape& s, const T* grad_y, const uint32_t* marks, const T* x,
              const float* weight, const float* statistics, bool of_batch, float eps, T* grad_x,
              T* grad_residual, float* grad_norm) {
  const Index C = s.channels;
  const float* mean = statistics;
  x = x ? x : grad_y;
  const auto sums = sum_pixels(s, [=](Index p, float* first, float* second) {
    const T *grad = grad_y + p * C, *in = x + p * C;
    const uint32_t *mark = marks + p / TILE * C, bit = 1u << p % TILE;
    along(C, [=](Index begin, Index end) {
#pragma omp simd
      for (Index c = begin; c < end; ++c) {
        const float given = load(grad + c), passed = mark[c] & bit ? given : 0;
        first[c] += passed, second[c] += passed * (load(in + c) - mean[c]);
      }
    }, grad, in);
  });

  std::vector<float> factors(3 * C);
  float *scale = factors.data(), *level = scale + C, *slope = level + C;
  for (Index c = 0; c < C; ++c) {
    const float inverse = 1 / std::sqrt(statistics[C + c] + eps);
    grad_norm[c] = sums[C + c] * inverse, grad_norm[C + c] = sums[c];
    scale[c] = weight[c] * inverse;
    if (of_batch) level[c] = sums[c] / s.pixels, slope[c] = grad_norm[c] * inverse / s.pixels;
  }
  in_parallel(s, [=](Index, Index first, Index last) {
    for (Index p = first; p < last; ++p) {
      const T *grad = grad_y + p * C, *in = of_batch ? x + p * C : grad;
      T *out = grad_x + p * C, *other = grad_residual ? grad_residual + p * C : out;
      const uint32_t *mark = marks + p / TILE * C, bit = 1u << p % TILE;
      along(C, [=](Index begin, Index end) {
#pragma omp simd
        for (Index c = begin; c < end; ++c) {
          const float given = load(grad + c), passed = mark[c] & bit ? given : 0;
          const float through_statistics = level[c] + (load(in + c) - mean[c]) * slope[c];
          store(other + c, passed);
          store(out + c, (passed - through_statistics) * scale[c]);
        }
      }, grad, in, out, other);
    }
  });
}

template <class Work>
void by_type(const Index* shape, Work work) {
  const Shape s = {shape[0], shape[1], shape[2], shape[3]};
  s.is_bfloat16 ? work(s, BFloat16()) : work(s, float());
}

}  // namespace

// A map that is absent or not wanted is null.
extern "C" {

void norm_relu(const Index* shape, const void* x, const void* residual, const float* weight,
               const float* bias, float* statistics, bool of_batch, float eps, bool relu,
               void* y, uint32_t* marks) {
  by_type(shape, [&](const Shape& s, auto type) {
    using T = decltype(type);
    forward(s, (const T*)x, (const T*)residual, weight, bias, statistics, of_batch, eps, relu,
            (T*)y, marks);
  });
}

void norm_relu_backward(const Index* shape, const void* grad_y, const uint32_t* marks,
                        const void* x, const float* weight, const float* statistics, bool of_batch,
                        float eps, void* grad_x, void* grad_residual, float* grad_norm) {
  by_type(shape, [&](const Shape& s, auto type) {
    using T = decltype(type);
    backward(s, (const T*)grad_y, marks, (const T*)x, weight, statistics, of_batch, eps,
             (T*)grad_x, (T*)grad_residual, grad_norm);
  });
}
}
