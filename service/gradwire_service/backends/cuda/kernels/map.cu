// Applies a formula to packs of PACK elements. The generated `load_inputs` reads a pack of each
// input from a place, and `store_results` computes a pack of each output and writes it there.

constexpr int STEP = THREADS * PACK;

#if MAX_RANK == 0

struct Arguments {
  void* array[ARRAYS];
  i64 size, stride[ARRAYS];
};

// A pack of adjacent elements. Each array is contiguous and aligned, or has one element.
struct Adjacent {
  const Arguments& args;
  i64 index;

  __device__ __forceinline__ bool is_whole() const { return index + PACK <= args.size; }

  template <class Element>
  __device__ __forceinline__ Pack<Element, PACK> load(int which) const {
    const Element* array = static_cast<const Element*>(args.array[which]);
    const bool moves = args.stride[which];
    if (moves && is_whole()) return *reinterpret_cast<const Pack<Element, PACK>*>(array + index);
    Pack<Element, PACK> pack;
#pragma unroll
    for (int e = 0; e < PACK; e++) {  // rare
      pack.element[e] = array[moves && index + e < args.size ? index + e : 0];
    }
    return pack;
  }

  template <class Element>
  __device__ __forceinline__ void store(int which, const Pack<Element, PACK>& pack) const {
    Element* first = static_cast<Element*>(args.array[which]) + index;
    if (is_whole()) {
      *reinterpret_cast<Pack<Element, PACK>*>(first) = pack;
      return;
    }
#pragma unroll
    for (int e = 0; e < PACK - 1; e++) {  // rare
      if (index + e < args.size) first[e] = pack.element[e];
    }
  }
};

// A thread takes two packs, and loads both before it uses either, to keep the memory busy.
__device__ __forceinline__ void map(const Arguments& args) {
  const i64 first = i64(blockIdx.x) * 2 * STEP + threadIdx.x * PACK;
  Inputs inputs = load_inputs(Adjacent{args, first});
  const Inputs next = load_inputs(Adjacent{args, first + STEP});
#pragma unroll 1
  for (i64 index = first; index <= first + STEP && index < args.size; index += STEP) {  // hot
    store_results(inputs, Adjacent{args, index});
    inputs = next;
  }
}

#else

struct Arguments {
  void* array[ARRAYS];
  i64 size;
  Axes<ARRAYS, MAX_RANK> axes;
};

// A pack of every THREADS-th element, with any strides. Past the end it has the first again.
struct Strided {
  const Arguments& args;
  Words<i64, ARRAYS> at[PACK];
  bool inside[PACK];

  __device__ __forceinline__ Strided(const Arguments& args) : args(args) {
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      const i64 index = i64(blockIdx.x) * STEP + e * THREADS + threadIdx.x;
      inside[e] = index < args.size, at[e] = args.axes.locate(inside[e] ? index : 0);
    }
  }

  template <class Element>
  __device__ __forceinline__ Pack<Element, PACK> load(int which) const {
    Pack<Element, PACK> pack;
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      pack.element[e] = static_cast<Element*>(args.array[which])[at[e].w[which]];
    }
    return pack;
  }

  // In place of `load`, for an array whose elements are their own addresses.
  __device__ __forceinline__ Pack<Words<i64, 1>, PACK> addresses(int which) const {
    Pack<Words<i64, 1>, PACK> pack;
#pragma unroll
    for (int e = 0; e < PACK; e++) pack.element[e].w[0] = i64(args.array[which]) + at[e].w[which];
    return pack;
  }

  template <class Element>
  __device__ __forceinline__ void store(int which, const Pack<Element, PACK>& pack) const {
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      if (inside[e]) static_cast<Element*>(args.array[which])[at[e].w[which]] = pack.element[e];
    }
  }
};

__device__ __forceinline__ void map(const Arguments& args) {  // hot
  const Strided place(args);
  store_results(load_inputs(place), place);
}

#endif
