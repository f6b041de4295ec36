// out = apply(a, b, c), elementwise, on packs of PACK elements. Inputs past INPUTS are not read.
// A thread loads LOADS packs of each input before it uses any, to keep the memory busy.

struct MapArguments {
  Out* out;
  const A* a;
  const B* b;
  const C* c;
  i64 size;
  Axes<4> axes;
};

constexpr int STEP = THREADS * PACK;

// A pack of adjacent elements. There is one axis, on which each array is a scalar or is contiguous
// from a 16-byte boundary, and all of the block's packs are whole.
struct Adjacent {
  i64 index;

  __device__ __forceinline__ Adjacent(const MapArguments&, i64 first)
      : index(first + threadIdx.x * PACK) {}

  template <class Element>
  __device__ __forceinline__ Pack<Element, PACK> load(
      const MapArguments& args, const Element* array, int which) const {
    if (args.axes.axis[0].stride[which]) {
      return *reinterpret_cast<const Pack<Element, PACK>*>(array + index);
    }
    Pack<Element, PACK> pack;
    for (Element& element : pack.element) element = *array;
    return pack;
  }

  __device__ __forceinline__ void store(Out* out, const Pack<Out, PACK>& pack) const {
    *reinterpret_cast<Pack<Out, PACK>*>(out + index) = pack;
  }
};

// A pack of every THREADS-th element, with any strides.
struct Scattered {
  Words<i64, 4> at[PACK];
  bool inside[PACK];

  __device__ __forceinline__ Scattered(const MapArguments& args, i64 first) {
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      const i64 index = first + e * THREADS + threadIdx.x;
      at[e] = args.axes.locate(index), inside[e] = index < args.size;
    }
  }

  template <class Element>
  __device__ __forceinline__ Pack<Element, PACK> load(
      const MapArguments&, const Element* array, int which) const {
    Pack<Element, PACK> pack = {};
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      if (inside[e]) pack.element[e] = array[at[e].w[which]];
    }
    return pack;
  }

  __device__ __forceinline__ void store(Out* out, const Pack<Out, PACK>& pack) const {
#pragma unroll
    for (int e = 0; e < PACK; e++) {
      if (inside[e]) out[at[e].w[0]] = pack.element[e];
    }
  }
};

template <class Place>
struct Operands {
  Place place;
  Pack<A, PACK> a;
  Pack<B, PACK> b = {};
  Pack<C, PACK> c = {};

  __device__ __forceinline__ Operands(const MapArguments& args, i64 first) : place(args, first) {
    a = place.load(args, args.a, 1);
    if (INPUTS > 1) b = place.load(args, args.b, 2);
    if (INPUTS > 2) c = place.load(args, args.c, 3);
  }

  __device__ __forceinline__ void finish(Out* out) const { place.store(out, apply(a, b, c)); }
};

// Each recursion loads one more pack before any is finished.
template <int MORE>
__device__ __forceinline__ void map_adjacent(const MapArguments& args, i64 first) {
  const Operands<Adjacent> operands(args, first + MORE * STEP);
  if constexpr (MORE > 0) map_adjacent<MORE - 1>(args, first);
  operands.finish(args.out);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
map_packed(const __grid_constant__ MapArguments args) {
  map_adjacent<LOADS - 1>(args, i64(blockIdx.x) * STEP * LOADS);
}

extern "C" __global__ void __launch_bounds__(THREADS)
map_strided(const __grid_constant__ MapArguments args) {
  Operands<Scattered>(args, i64(blockIdx.x) * STEP).finish(args.out);
}
