// A shift and a 1×1 convolution as one matrix product over a channels-last map, and its gradients.
// A pixel is a row of the matrix, so a shift only changes which row each group of columns is read
// from, or written to. No shifted map exists in memory. For x86 with AVX2 or AVX-512.

#ifdef __AVX2__
#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace {

using Index = int64_t;

#ifdef __AVX512F__
using Vector = __m512;
using Mask = __mmask16;
constexpr Index LANES = 16, VECTORS = 4;
inline Mask lanes(Index begin, Index end) { return (1 << end) - (1 << begin); }
inline Vector all(float value) { return _mm512_set1_ps(value); }
inline Vector load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
inline void store(float* to, Mask mask, Vector value) { _mm512_mask_storeu_ps(to, mask, value); }
#else
using Vector = __m256;
using Mask = __m256i;
constexpr Index LANES = 8, VECTORS = 2;
inline Mask lanes(Index begin, Index end) {
  const __v8si lane = {0, 1, 2, 3, 4, 5, 6, 7};
  return Mask((lane >= int(begin)) & (lane < int(end)));
}
inline Vector all(float value) { return _mm256_set1_ps(value); }
inline Vector load(const float* from, Mask mask) { return _mm256_maskload_ps(from, mask); }
inline void store(float* to, Mask mask, Vector value) {
  if (_mm256_movemask_ps(Vector(mask)) == 0xff) _mm256_storeu_ps(to, value);
  else _mm256_maskstore_ps(to, mask, value);  // Slow on some AMD cores.
}
#endif

// A tile of ROWS × PANEL results stays in registers.
constexpr Index ROWS = 6, PANEL = VECTORS * LANES, MAX_GROUPS = 9;

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

struct Shape {
  Index threads, pixels, height, width, inputs, outputs;
  // Each of the first `moving` groups of `group` inputs has an offset. The rest are one more group.
  Index group, moving, offsets[MAX_GROUPS][2];

  Index group_end(Index g) const { return g < moving ? (g + 1) * group : inputs; }

  // For each group, the pixel at `sign` times its offset from `pixel`, or -1 outside the image.
  void neighbours(Index pixel, Index sign, Index* found) const {
    const Index row = pixel / width % height, column = pixel % width;
    for (Index g = 0; g <= moving; ++g) {
      const Index down = sign * offsets[g][0], right = sign * offsets[g][1];
      const bool inside =
          uint64_t(row + down) < uint64_t(height) && uint64_t(column + right) < uint64_t(width);
      found[g] = inside ? pixel + down * width + right : -1;
    }
  }
};

// The lanes of one of a panel's vectors that belong to one group.
struct Piece {
  Mask mask;
  Index vector, column, group;
};

struct Pieces {
  Piece list[VECTORS + MAX_GROUPS];
  Index count = 0;

  // Of the inputs' panel or, as one group, of the outputs'.
  Pieces(const Shape& s, Index panel, bool of_inputs) {
    for (Index v = 0, column = panel * PANEL; v < VECTORS; ++v, column += LANES)
      for (Index g = 0; g <= (of_inputs ? s.moving : 0); ++g) {
        const Index begin = std::max<Index>(g * s.group - column, 0);
        const Index end = std::min((of_inputs ? s.group_end(g) : s.outputs) - column, LANES);
        if (begin < end) list[count++] = {lanes(begin, end), v, column, g};
      }
  }
  const Piece* begin() const { return list; }
  const Piece* end() const { return list + count; }
};

struct Line {
  Vector vectors[VECTORS];
};

// The calling thread's scratch memory, which stays warm from one call to the next.
Line* scratch(Index lines) {
  static thread_local std::vector<Line> room;
  if (Index(room.size()) < lines) room.resize(lines);
  return room.data();
}

// tile[r] += Σ_k a[r][k * STEP] * b[k], for k from `begin` to `end`.
template <Index STEP, Index R, class Meanwhile>
__attribute__((always_inline)) inline void accumulate(Line (&tile)[R], const float* const (&a)[R],
                                                      const Line* b, Index begin, Index end,
                                                      Meanwhile meanwhile) {
#pragma GCC unroll 2
  for (Index k = begin; k < end; ++k) {
    meanwhile(k);
#pragma GCC unroll 8
    for (Index r = 0; r < R; ++r) {
      const Vector factor = all(a[r][k * STEP]);
#pragma GCC unroll 4
      for (Index v = 0; v < VECTORS; ++v) tile[r].vectors[v] += factor * b[k].vectors[v];
    }
  }
}

// Memory to fetch into the L2 cache, a few bytes further with each term of a tile's sum.
struct Ahead {
  const char* from;
  Index step;
};

// One tile: `rows[r][g]` is where row r reads group g, whose columns end at `ends[g]`.
__attribute__((noinline)) void multiply(const float* const (*rows)[MAX_GROUPS], const Index* ends,
                                        Index groups, const Line* b, Ahead ahead, Line* result) {
  Line tile[ROWS] = {};
  for (Index g = 0, begin = 0; g < groups; begin = ends[g++]) {
    const float* a[ROWS];
#pragma GCC unroll 8
    for (Index r = 0; r < ROWS; ++r) a[r] = rows[r][g];
    accumulate<1>(tile, a, b, begin, ends[g],
                  [=](Index k) { __builtin_prefetch(ahead.from + k * ahead.step, 0, 2); });
  }
#pragma GCC unroll 8
  for (Index r = 0; r < ROWS; ++r)
#pragma GCC unroll 4
    for (Index v = 0; v < VECTORS; ++v) result[r].vectors[v] = tile[r].vectors[v];
}

// The weights as panels: one line for each term of the sum.
template <bool BACK>
void pack(const Shape& s, const float* weight, Index panel, Line* lines) {
  const Index first = panel * PANEL, count = std::min(PANEL, (BACK ? s.inputs : s.outputs) - first);
  if (count < PANEL) std::fill_n(lines, BACK ? s.outputs : s.inputs, Line{});
  if (BACK) {
    for (Index n = 0; n < s.outputs; ++n)
      std::copy_n(weight + n * s.inputs + first, count, (float*)(lines + n));
    return;
  }
  Index n = 0;
  for (; n + 8 <= count; n += 8)
    for (Index k = 0; k < s.inputs; ++k)
      for (Index i = 0; i < 8; ++i)
        ((float*)(lines + k))[n + i] = weight[(first + n + i) * s.inputs + k];
  for (; n < count; ++n)
    for (Index k = 0; k < s.inputs; ++k)
      ((float*)(lines + k))[n] = weight[(first + n) * s.inputs + k];
}

// What inference adds to a product: y * scale + offset + residual, then a ReLU. Each may be absent.
struct Ending {
  const float *scale, *offset, *residual;
  bool relu;

  Vector operator()(Vector y, const Piece& piece, Index at) const {
    if (scale) y *= load(scale + piece.column, piece.mask);
    if (offset) y += load(offset + piece.column, piece.mask);
    if (residual) y += load(residual + at, piece.mask);
    return relu ? (y <= 0 ? Vector{} : y) : y;
  }
};

// Forward, the rows of `a` are read shifted. BACK, the weights are transposed, and the rows of the
// result are written to where the forward pass read them.
template <bool BACK>
void product(const Shape& s, const float* a, const float* weight, const Ending ending, float* y) {
  const Index depth = BACK ? s.outputs : s.inputs, width = BACK ? s.inputs : s.outputs;
  constexpr Index MAX_BLOCK = 32 * ROWS;  // A block of `a` takes up to 256 kB of the L2 cache.
  const Index block = std::clamp(65536 / depth / ROWS * ROWS, 4 * ROWS, MAX_BLOCK);
  const Index panels = ceil_div(width, PANEL), jobs = ceil_div(s.pixels, block) * panels;
  const Index groups = BACK ? 1 : s.moving + 1;
  const Index reach = BACK ? 0 : std::abs(s.offsets[0][0]) * s.width;
  const Index step = ceil_div(ROWS * sizeof(float), panels);
  const std::vector<float> zeros(depth);
  Line* const packed = scratch(panels * depth);
  Index ends[MAX_GROUPS];
  for (Index g = 0; g < groups; ++g) ends[g] = BACK ? depth : s.group_end(g);

#pragma omp parallel num_threads(s.threads) if (s.pixels * depth * width > 1 << 20)
  {
#pragma omp for schedule(static)
    for (Index panel = 0; panel < panels; ++panel)
      pack<BACK>(s, weight, panel, packed + panel * depth);

    const float* rows[MAX_BLOCK][MAX_GROUPS];
    Index source[MAX_BLOCK][MAX_GROUPS], target[MAX_BLOCK][MAX_GROUPS], first = -1;
#pragma omp for schedule(guided)
    for (Index job = 0; job < jobs; ++job) {
      if (first != job / panels * block) {
        first = job / panels * block;
        for (Index r = 0; r < block; ++r) {
          const Index pixel = std::min(first + r, s.pixels - 1);
          s.neighbours(pixel, -1, source[r]);
          if (BACK) s.neighbours(pixel, 1, target[r]);
          for (Index g = 0; g < groups; ++g) {
            const Index from = BACK ? pixel : source[r][g];
            rows[r][g] = from < 0 ? zeros.data() : a + from * depth;
          }
        }
      }
      const Index panel = job % panels, count = std::min(block, s.pixels - first);
      const Pieces pieces(s, panel, BACK);
      for (Index top = 0; top < count; top += ROWS) {
        const Index bottom = std::min(top + ROWS, count);
        for (Index r = top; r < bottom; ++r)
          for (const Piece& piece : pieces) {
            const Index at = (BACK ? source[r][piece.group] : first + r) * width + piece.column;
            __builtin_prefetch(y + at, 1, 2);
            if (ending.residual) __builtin_prefetch(ending.residual + at, 0, 2);
          }
        Line tile[ROWS];
        const Index share = (panel * block + top) * depth / panels;  // Of the next block of `a`.
        const Ahead ahead = {(const char*)(a + (first + block + reach) * depth + share), step};
        multiply(rows + top, ends, groups, packed + panel * depth, ahead, tile);
        for (Index r = top; r < bottom; ++r)
          for (const Piece& piece : pieces) {
            const Vector value = tile[r - top].vectors[piece.vector];
            const Index own = (first + r) * width + piece.column, to = source[r][piece.group];
            if (!BACK) store(y + own, piece.mask, ending(value, piece, own));
            if (BACK && to >= 0) store(y + to * width + piece.column, piece.mask, value);
            if (BACK && target[r][piece.group] < 0) store(y + own, piece.mask, Vector{});
          }
      }
    }
  }
}

// The weights' gradient sums CHUNK pixels at a time, in tiles of TAPS outputs × PANEL inputs.
constexpr Index CHUNK = 128, TAPS = 4;

__attribute__((noinline)) void multiply_columns(const float* grads, const Line* b, Index count,
                                                Line* result) {
  Line tile[TAPS] = {};
  const float* const a[TAPS] = {grads, grads + 1, grads + 2, grads + 3};
  accumulate<LANES>(tile, a, b, 0, count, [](Index) {});
#pragma GCC unroll 4
  for (Index r = 0; r < TAPS; ++r)
#pragma GCC unroll 4
    for (Index v = 0; v < VECTORS; ++v) result[r].vectors[v] = tile[r].vectors[v];
}

struct Range {
  Index begin, end;

  Range(Index size, Index part, Index parts)
      : begin(size * part / parts), end(size * (part + 1) / parts) {}
};

// Writes the sum over `pixels` into `sums`, at these `panels` of inputs and `bands` of outputs.
void sum_weight_gradient(const Shape& s, const float* grad, const float* x, Range pixels,
                         Range panels, Range bands, float* sums) {
  const Index band_count = bands.end - bands.begin;
  Line* const shifted = scratch(CHUNK + ceil_div(band_count * (CHUNK + 1), VECTORS));
  Vector* const columns = shifted[CHUNK].vectors;
  Index source[CHUNK][MAX_GROUPS];
  for (Index first = pixels.begin; first < pixels.end; first += CHUNK) {
    const Index count = std::min(CHUNK, pixels.end - first);
    for (Index p = 0; p < count; ++p) {
      s.neighbours(first + p, -1, source[p]);
      for (Index band = 0; band < band_count; ++band) {
        const Index n = (bands.begin + band) * LANES;
        const float* from = grad + (first + p) * s.outputs + n;
        __builtin_prefetch(from + 4 * s.outputs, 0, 2);
        columns[band * (CHUNK + 1) + p] = load(from, lanes(0, std::min(LANES, s.outputs - n)));
      }
    }
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Pieces pieces(s, panel, true);
      for (Index p = 0; p < count; ++p) {
        shifted[p] = {};
        for (const Piece& piece : pieces)
          if (const Index from = source[p][piece.group]; from >= 0) {
            const float* const at = x + from * s.inputs + piece.column;
            __builtin_prefetch(at + 16 * s.inputs, 0, 2);
            shifted[p].vectors[piece.vector] += load(at, piece.mask);
          }
      }
      for (Index n = 0; n < band_count * LANES; n += TAPS) {
        const Index output = bands.begin * LANES + n, taps = std::min(TAPS, s.outputs - output);
        float* const to = sums + output * s.inputs;
        for (Index r = 0; r < taps; ++r)
          for (const Piece& piece : pieces)
            __builtin_prefetch(to + r * s.inputs + piece.column, 1, 2);
        Line tile[TAPS];
        const Vector* const band = columns + n / LANES * (CHUNK + 1);
        multiply_columns((const float*)band + n % LANES, shifted, count, tile);
        for (Index r = 0; r < taps; ++r)
          for (Index v = 0, k = panel * PANEL; v < VECTORS && k < s.inputs; ++v, k += LANES) {
            float* const at = to + r * s.inputs + k;
            const Mask mask = lanes(0, std::min(LANES, s.inputs - k));
            const Vector so_far = first > pixels.begin ? load(at, mask) : Vector{};
            store(at, mask, so_far + tile[r].vectors[v]);
          }
      }
    }
  }
}

}  // namespace

extern "C" {

void shift_conv(const Shape* s, const float* x, const float* weight, const float* scale,
                const float* offset, const float* residual, bool relu, float* y) {
  product<false>(*s, x, weight, {scale, offset, residual, relu}, y);
}

void shift_conv_grad_input(const Shape* s, const float* grad, const float* weight, float* grad_x) {
  product<true>(*s, grad, weight, {}, grad_x);
}

// Gives `runs` partial sums, each over a run of pixels. Threads also split the wider side.
void shift_conv_grad_weight(const Shape* shape, const float* grad, const float* x, int runs,
                            float* sums) {
  const Shape& s = *shape;
  const Index panels = ceil_div(s.inputs, PANEL), bands = ceil_div(s.outputs, LANES);
  const Index splits = std::max<Index>(s.threads / runs, 1);
  const bool by_panel = s.inputs > s.outputs;
#pragma omp parallel for num_threads(s.threads) if (s.pixels * s.inputs * s.outputs > 1 << 20)
  for (Index job = 0; job < runs * splits; ++job) {
    const Index run = job / splits, split = job % splits;
    sum_weight_gradient(s, grad, x, Range(s.pixels, run, runs),
                        by_panel ? Range(panels, split, splits) : Range(panels, 0, 1),
                        by_panel ? Range(bands, 0, 1) : Range(bands, split, splits),
                        sums + run * s.outputs * s.inputs);
  }
}
}
#endif
