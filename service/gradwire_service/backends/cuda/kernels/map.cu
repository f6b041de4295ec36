// out = apply(a, b, c), elementwise. Inputs past INPUTS are not read.

struct MapArguments {
  Out* out;
  const A* a;
  const B* b;
  const C* c;
  i64 size;
  Axes<4> axes;
};

// Each thread takes PACK elements, so that the narrowest array moves 16 bytes at a time.
template <class Element>
struct alignas(16) Pack {
  Element element[PACK];
};

template <class Element>
__device__ __forceinline__ Pack<Element> load(const Element* array, i64 stride, i64 first) {
  if (stride) return *reinterpret_cast<const Pack<Element>*>(array + first);
  Pack<Element> pack;
  for (int k = 0; k < PACK; k++) pack.element[k] = *array;
  return pack;
}

__device__ __forceinline__ void map_one(const MapArguments& args, i64 index) {
  const auto at = args.axes.locate(index);
  args.out[at.w[0]] = apply(
      args.a[at.w[1]], INPUTS > 1 ? args.b[at.w[2]] : B{}, INPUTS > 2 ? args.c[at.w[3]] : C{});
}

// For one axis, on which each array is either a scalar or contiguous from a 16-byte boundary.
extern "C" __global__ void __launch_bounds__(THREADS)
map_packed(const __grid_constant__ MapArguments args) {
  const i64 first = (i64(blockIdx.x) * THREADS + threadIdx.x) * PACK;
  if (first + PACK > args.size) {
    for (i64 index = first; index < args.size; index++) map_one(args, index);
    return;
  }
  const i64* stride = args.axes.axis[0].stride;
  const Pack<A> a = load(args.a, stride[1], first);
  const Pack<B> b = INPUTS > 1 ? load(args.b, stride[2], first) : Pack<B>{};
  const Pack<C> c = INPUTS > 2 ? load(args.c, stride[3], first) : Pack<C>{};
  Pack<Out> out;
#pragma unroll
  for (int k = 0; k < PACK; k++) out.element[k] = apply(a.element[k], b.element[k], c.element[k]);
  *reinterpret_cast<Pack<Out>*>(args.out + first) = out;
}

extern "C" __global__ void __launch_bounds__(THREADS)
map_strided(const __grid_constant__ MapArguments args) {
  const i64 index = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (index < args.size) map_one(args, index);
}
