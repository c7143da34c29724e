// What generated kernels are made of, beside arithmetic.
#pragma once

#include <scalar.cuh>

// Indices that are divided are never negative, and unsigned division is the quicker.
template <class I>
__device__ I quotient(I a, I b) {
  return wrapping(a) / wrapping(b);
}
template <class I>
__device__ I modulo(I a, I b) {
  return wrapping(a) % wrapping(b);
}
template <class I>
__device__ bool inside(I at, I extent) {
  return wrapping(at) < wrapping(extent);
}

// Adjacent elements, which move in accesses of up to 16 bytes.
template <class T, int lanes>
struct alignas(sizeof(T) * lanes < 16 ? sizeof(T) * lanes : 16) Pack {
  T at[lanes];
};

// Lanes from `count` on are zero, and are not read.
template <int lanes, class T>
__device__ Pack<T, lanes> load(const T *from, int count) {
  if (count == lanes) return *reinterpret_cast<const Pack<T, lanes> *>(from);
  Pack<T, lanes> pack{};
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane)
    if (lane < count) pack.at[lane] = from[lane];
  return pack;
}

template <int lanes, class T>
__device__ void store(T *to, const Pack<T, lanes> &pack, int count) {
  if (count == lanes) {
    *reinterpret_cast<Pack<T, lanes> *>(to) = pack;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane)
    if (lane < count) to[lane] = pack.at[lane];
}

template <class T>
__device__ T from_partner(T x, int distance) {
  if constexpr (sizeof(T) >= 4)
    return __shfl_xor_sync(~0u, x, distance);
  else
    return T(__shfl_xor_sync(~0u, int(x), distance));
}

// One array serves all of a kernel's reductions in a type, which keeps it within 48 KiB.
template <class T, int threads>
__device__ T *shared_by_block() {
  __shared__ T values[threads];
  return values;
}

// Combines the values of a team of `size` threads that lie `spacing` apart, always in one order.
// Every thread of the block must call this. Only a team's first member gets the whole result.
template <int threads, int size, int spacing, class T, T combine(T, T)>
__device__ T across_team(T x) {
  constexpr int warp = 32, span = size * spacing;
#pragma unroll
  for (int distance = spacing; distance < span && distance < warp; distance *= 2)
    x = combine(x, from_partner(x, distance));
  if constexpr (size > 1 && span > warp) {
    constexpr int step = spacing > warp ? spacing : warp;
    T *parts = shared_by_block<T, threads>();
    __syncthreads(); // An earlier call may still be reading them.
    parts[threadIdx.x] = x;
    __syncthreads();
    if (threadIdx.x % span < spacing)
      for (int other = step; other < span; other += step)
        x = combine(x, parts[threadIdx.x + other]);
  }
  return x;
}

// The arguments of one launch that does the same to many tensors, each in blocks of its own.
template <class Arguments, int count>
struct Parts {
  Arguments part[count];

  __device__ const Arguments &of_block(int block) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (part[middle].first_block <= block)
        low = middle;
      else
        high = middle;
    }
    return part[low];
  }
};

// Where, in the sorted `keys[begin, end)`, those that are above `key` start; or, unless
// `after_equal`, those that are not below it.
__device__ inline int64 place_among(const int64 *keys, int64 begin, int64 end, int64 key,
                                    bool after_equal) {
  while (begin < end) {
    const int64 middle = (begin + end) >> 1;
    if (keys[middle] < key || (after_equal && keys[middle] == key))
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

// One pass of a stable merge sort, which makes one run of every `fan` sorted runs of `width`.
// Gives the place in its line that the key `at` moves to.
__device__ inline int64 merged_place(const int64 *line, int64 length, int64 at, int64 width,
                                     int fan) {
  const int64 first = quotient(at, width * fan) * width * fan, key = line[at];
  int64 place = first;
  for (int64 begin = first; begin < first + width * fan && begin < length; begin += width) {
    const int64 end = begin + width < length ? begin + width : length;
    const bool is_own = begin <= at && at < end;
    place += (is_own ? at : place_among(line, begin, end, key, begin < at)) - begin;
  }
  return place;
}
